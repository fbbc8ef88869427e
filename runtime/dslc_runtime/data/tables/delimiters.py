"""Finding what sets a text table's cells apart."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise, zip_longest

from dslc_runtime.data.spelling import folded, marks_fitting
from dslc_runtime.data.tables.records import NO_DELIMITER, Dialect, Record

_DELIMITERS = ("\t", ";", "|", ",")  # of two that fit equally, the earlier is rarer inside cells
_MOST_TITLE_LINES = 8
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")
_NUMBERS_APART = re.compile(r"\d  +-?\d")
_TWO_CELLS = re.compile(r"  |^[-\d.]+ [-\d.]+$")


def find_dialect(
    lines: list[str], skipped: int, delimiter: str | None, names: Collection[str]
) -> Dialect:
    """The one that cuts the most lines into the same number of cells.

    `names` are those of columns that the table should have, folded.
    """
    if delimiter:
        return _split_by_spaces(lines, skipped) if delimiter == " " else Dialect(delimiter)
    best, most = Dialect(NO_DELIMITER), 0
    whole = best.sample(lines, skipped)
    if any(folded(record.cells[0]) in names for record in whole[:1]):
        return best
    for dialect in map(Dialect, _DELIMITERS):
        records = dialect.sample(lines, skipped)
        width, count = usual_width(records)
        if width > 1 and count > most and not _is_one_column_of_decimals(records):
            best, most = dialect, count
    if most == len(whole):
        is_mixed = best.delimiter == "\t" and _mixes_tabs_in(lines, skipped)
        return Dialect(" ", runs=True) if is_mixed else best
    spaces = _split_by_spaces(lines, skipped)
    return spaces if _fits_better(spaces.sample(lines, spaces.top), best.delimiter, most) else best


def usual_width(records: list[Record]) -> tuple[int, int]:
    """The commonest number of cells, and how many records have it."""
    widths = Counter(len(record.cells) for record in records)
    return max(widths.items(), key=lambda item: item[::-1], default=(1, 0))


def _is_one_column_of_decimals(records: list[Record]) -> bool:
    """Commas would make `price`, `1,5`, `2,5` a title above two columns with no header."""
    rows = [",".join(record.cells) for record in records[1:] if len(record.cells) > 1]
    return len(records[0].cells) == 1 and all(_NUMBER.fullmatch(row) for row in rows)


def _mixes_tabs_in(lines: list[str], skipped: int) -> bool:
    """Whether runs of spaces part numbers in every row, and a tab is only more white space."""
    by_runs = Dialect(" ", runs=True).sample(lines, skipped)
    rows = [record.cells for record in Dialect("\t").sample(lines, skipped)[1:]]
    is_even = usual_width(by_runs)[1] == len(by_runs) > 1
    return is_even and all(any(map(_NUMBERS_APART.search, cells)) for cells in rows)


def _fits_better(records: list[Record], rival: str, rival_count: int) -> bool:
    """Spaces stand in titles and inside cells too, so they must make a likely table."""
    width, count = usual_width(records)
    rows = [record.cells for record in records if len(record.cells) == width]
    if width < 2 or count <= rival_count or any(cell.endswith(rival) for cell in rows[-1]):
        return False
    below = list(zip(*rows[1:], strict=True))
    has_numbers = any(2 * sum(map(_is_number, column)) > len(column) for column in below)
    if not has_numbers:
        return rival_count == 0 and count == len(records)
    # Under one name, `12 kg` and `1 200` are one column.
    return any(
        len(each.cells) > 1 and not any(map(_is_number, each.cells)) for each in records
    ) or (count == len(records))


def _is_number(text: str) -> bool:
    return bool(marks_fitting(text))


def _split_by_spaces(lines: list[str], skipped: int) -> Dialect:
    """By each space, so that two hold an empty cell; or by runs of them, perhaps lined up."""
    top = _below_titles(lines, skipped)
    single, runs = Dialect(" ", top=top), Dialect(" ", runs=True, top=top)
    by_single, by_runs = single.sample(lines, top), runs.sample(lines, top)
    width, count = usual_width(by_runs)
    is_even = count == len(by_runs)
    if by_single and usual_width(by_single)[1] == len(by_single):
        first = by_single[0].cells
        if all(first[1:]) and len(first) > 1 and (not is_even or len(first) == width):
            return single
    gutters = _gutters([line.rstrip() for line in lines[top:] if line.strip()])
    lined_up = replace(runs, gutters=gutters)
    cells = (cell for record in lined_up.sample(lines, top) for cell in record.cells)
    return runs if any(map(_TWO_CELLS.search, cells)) else lined_up


def _below_titles(lines: list[str], skipped: int) -> int:
    """Past the lines above a blank one, if they are too short for a header, or one follows."""
    words = [line.split() for line in lines]
    for start in range(skipped + 2, min(skipped + _MOST_TITLE_LINES, len(lines) - 1)):
        if words[start] and not words[start - 1]:
            are_short = 2 * max(map(len, words[skipped:start])) <= len(words[start])
            first, second = (any(map(_is_number, each)) for each in words[start : start + 2])
            return start if are_short or (second and not first) else skipped
    return skipped


def _gutters(lines: list[str]) -> tuple[int, ...]:
    """The places that are blank in every line, but for those inside a name or a cell."""
    if len(lines) < 2 or not any("  " in line for line in lines) or "\t" in "".join(lines):
        return ()
    ink = "".join(
        "x" if "".join(each).strip() else " " for each in zip_longest(*lines, fillvalue="")
    )
    spans = [found.span() for found in re.finditer("x+", ink)]
    gaps = [2, *(start - stop for (_, stop), (start, _) in pairwise(spans)), 2]
    inner = set()  # gap `place` lies before span `place`
    for place, (start, stop) in enumerate(spans):
        name, *cells = (line[start:stop].strip() for line in lines)
        is_row_number = (
            place == 0 and all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)
        )
        if not any(cells) or not (name or is_row_number):
            # It belongs to the column that is one space away, and rather to the next.
            inner.update([each for each in (place + 1, place) if gaps[each] == 1][:1])
    return tuple(
        start - 1 for place, (start, _) in enumerate(spans) if place and place not in inner
    )
