"""Numbers as tables spell them: with either decimal mark, thousands set apart, and a unit."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, islice

import numpy as np

from dslc_runtime.data.spelling import (
    GAP_WORD,
    OTHER_MARK,
    folded,
    marks_fitting,
    number_of,
    sign_first,
    singular,
    split_unit,
    trimmed,
)
from dslc_runtime.data.tables.in_bulk import short_decimals
from dslc_runtime.data.tables.sentinels import warn_of_sentinels
from dslc_runtime.data.tables.store import TextColumn
from dslc_runtime.data.tables.table import Cells, Table
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

_EVIDENCE_ROWS = 10_000
_VALUES_FOR_A_SLIP = 20  # one other text among this many quantities is a slip, and no category


class AmbiguousError(DslcError):
    """Cells that can be read in two ways, until a setting chooses one."""


def read_numbers(cells: Cells) -> Array:
    """Float64, with NaN for a gap, and infinity for a cell that is not a finite number."""
    own = cells.stored.numbers()
    values = _parsed(cells) if own is None else own.astype(np.float64)
    if own is not None and (is_text := np.isinf(values)).any():
        values[is_text] = _parsed(cells)[is_text]
    for number in cells.table.settings.missing_numbers:
        # A fraction may have been through float32 on its way, whatever holds it now.
        dtypes = [np.float32] * (number % 1 != 0) + ([] if own is None else [own.dtype.type])
        with np.errstate(over="ignore"):
            same = [number, *filter(np.isfinite, (float(dtype(number)) for dtype in dtypes))]
        values[np.isin(values, same)] = np.nan
    return values


def only_numbers(cells: Cells, values: Array | None = None) -> Array:
    """A column's numbers, if it holds nothing but those and gaps."""
    values = read_numbers(cells) if values is None else values
    if (bad := np.isinf(values)).any():
        unit = unit_of(cells)
        raise DslcError(
            f"{cells.describe(bad)} is not a number{f' of {unit!r}' if unit else ''}; mend it, or "
            "add it to data.missing if it stands for a gap"
        )
    if cells.table.is_first:
        warn_of_sentinels(cells, values)
    return values


def unit_of(cells: Cells) -> str:
    """The one that the settings state or, in training, that the cells share. Empty for none."""
    table = cells.table
    if cells.name not in table.units:
        units = table.settings.units
        stated = [units[name] for name in units if folded(name) == folded(cells.name)]
        table.units[cells.name] = (
            stated[0] if stated else _shared_unit(cells) if table.is_first else ""
        )
    return table.units[cells.name]


def _shared_unit(cells: Cells) -> str:
    """A bare number may be in any unit, as 0.4 may be 40%, unless it is zero."""
    shared, quantities, others = "", 0, set()
    for text in cells.texts():
        number, unit = split_unit(text)
        if not (marks := marks_fitting(number)):
            others.update([] if GAP_WORD.fullmatch(text) else [text])
        elif unit and singular(unit) == singular(shared := shared or unit):
            quantities += 1
        elif unit or number_of(number, marks[0]) != 0:
            return ""
        if len(others) > max(quantities, _VALUES_FOR_A_SLIP):
            return ""
    if others and cells.count_distinct() < _VALUES_FOR_A_SLIP * len(others):
        return ""
    return shared


def _bare(cells: Cells) -> Iterator[list[str]]:
    """The cells without their unit, and with any sign in front, some rows at a time."""
    # Where no cell is a plain number, (1) and (2) are labels.
    has_numbers = cache(lambda: any(marks_fitting(split_unit(x)[0]) for x in cells.texts()))
    for texts in _without_unit(cells):
        joined = "\0".join([*texts, ""])
        may_owe = (")" in joined or "-\0" in joined) and has_numbers()
        yield list(map(sign_first, texts)) if may_owe else texts


def _without_unit(cells: Cells) -> Iterator[list[str]]:
    if not (unit := unit_of(cells)):
        yield from cells.stored.texts()
        return
    for texts in cells.stored.texts():
        parts = {text: split_unit(trimmed(text)) for text in set(texts)}
        own = {each for each in {u for _, u in parts.values()} if singular(each) == singular(unit)}
        yield [parts[text][0] if parts[text][1] in own else text for text in texts]


def _in_bulk(cells: Cells) -> Array | None:
    if not isinstance(cells.stored, TextColumn) or unit_of(cells):
        return None
    mark, parts = cells.table.settings.decimal, []
    for block in cells.stored.blocks():
        if mark is None and (b"." in block or b"," in block):
            if block.translate(None, b"0123456789-.,\0"):
                return None
            mark = _decimal_mark(cells)
        if (values := short_decimals(block, mark or ".")) is None:
            return None
        parts.append(values)
    return np.concatenate(parts)


def _parsed(cells: Cells) -> Array:
    if (found := _in_bulk(cells)) is not None:
        return found
    mark, parts = cells.table.settings.decimal, []
    gaps = dict.fromkeys(("", *cells.table.settings.missing), "nan")
    for texts in _bare(cells):
        joined = "".join(texts)
        if mark is None and ("." in joined or "," in joined):
            mark = _decimal_mark(cells)
        is_plain = OTHER_MARK[mark or "."] not in joined and "_" not in joined and joined.isascii()
        values = _plain(texts, gaps, mark == ",") if is_plain else None
        parts.append(_careful(texts, gaps, mark or ".") if values is None else values)
    return np.concatenate(parts)


def _plain(texts: list[str], gaps: dict[str, str], has_commas: bool) -> Array | None:
    """None unless Python's own `float` takes every cell, which is many times quicker."""
    if not has_commas:
        with suppress(ValueError):
            return np.fromiter(map(float, texts), np.float64, len(texts))
    spelled = map(gaps.get, texts, texts)
    pointed = (text.replace(",", ".") for text in spelled) if has_commas else spelled
    with suppress(ValueError):
        return np.fromiter(map(float, pointed), np.float64, len(texts))
    return None


def _careful(texts: list[str], gaps: dict[str, str], mark: str) -> Array:
    missing = set(map(str.lower, gaps))
    known = {
        raw: np.nan if (text := trimmed(raw)).lower() in missing else number_of(text, mark)
        for raw in set(texts)
    }
    return np.fromiter(map(known.__getitem__, texts), np.float64, len(texts))


def _decimal_mark(cells: Cells) -> str:
    """A cell such as 3.750 fits either mark. Its column decides, or else the other columns."""
    table = cells.table
    mark, doubtful = _proven_mark(cells)
    if mark or doubtful is None:
        return mark or "."
    if mark := _mark_of_table(table):
        return mark
    row, text = doubtful
    if "." in text and table.store.delimiter in (None, ",", " "):
        return "."
    raise AmbiguousError(
        f"{cells.describe(np.arange(table.rows) == row)} may be a decimal or a number of "
        'thousands; set data.decimal to "." or ","'
    )


def _proven_mark(cells: Cells, rows: int | None = None) -> tuple[str, tuple[int, str] | None]:
    """The mark that a cell proves, or else the row and text of the first that fits both."""
    doubtful = None
    for row, text in enumerate(islice(chain.from_iterable(_bare(cells)), rows)):
        if ("." in text or "," in text) and (marks := marks_fitting(trimmed(text))):
            if len(marks) == 1:
                return marks[0], None
            doubtful = doubtful or (row, text)
    return "", doubtful


def _mark_of_table(table: Table) -> str:
    """Empty if no column shows it."""
    if table.shown_mark is None:
        texts = (cells for cells in table.columns if not cells.holds_numbers)
        marks = (_proven_mark(cells, _EVIDENCE_ROWS)[0] for cells in texts)
        table.shown_mark = next(filter(None, marks), "")
    return table.shown_mark
