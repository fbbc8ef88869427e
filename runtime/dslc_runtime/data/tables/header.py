"""Finding a text table's header, and noticing that it has none."""

import re
from collections import Counter
from itertools import pairwise, zip_longest

from dslc_runtime.data.request import DEFAULT_MISSING
from dslc_runtime.data.spelling import (
    GAP_WORD,
    marks_fitting,
    number_of,
    split_unit,
    trimmed,
)
from dslc_runtime.data.tables.records import Record

_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([ T].*)?")
_YEARS = range(1800, 2101)


def first_full_row(records: list[Record]) -> int:
    """The place of the first row that fills most columns. Titles above it fill few cells."""
    used = Counter(place for record in records for place in record.filled)
    columns = sorted(place for place, count in used.items() if 2 * count >= len(records))

    def fills_most(record: Record) -> bool:
        is_beside_an_index = record.filled == columns[len(columns) // 2 :]
        return 2 * len(record.filled) > len(columns) or is_beside_an_index

    return next((place for place, record in enumerate(records) if fills_most(record)), 0)


def holds_values(first: Record, below: list[Record]) -> bool:
    """Whether this row has numbers or dates wherever the rows below do, and they name nothing.

    Numbers do name columns, as years and wavelengths do beside a column `country`.
    """
    columns = _columns(first, below)
    if all(marks_fitting(cell) for cell, _ in columns):
        return [cell for cell, _ in columns] != [str(place) for place in range(len(columns))]
    measured = [(cell, rest) for cell, rest in columns if 2 * sum(map(_is_value, rest)) > len(rest)]
    if not measured or not all(_is_value(cell) for cell, _ in measured):
        return False
    if any(cell in rest for cell, rest in columns if not _is_value(cell)):
        return True
    if all(_DATE.fullmatch(cell) for cell, _ in measured):
        return any(_DATE.fullmatch(rest[0]) for _, rest in measured)
    numbers = [(_number(cell), list(map(_number, rest))) for cell, rest in measured]
    numbers = [(value, rest) for value, rest in numbers if value is not None]
    return not _are_labels([value for value, _ in numbers if value is not None]) and any(
        _is_among(value, rest) for value, rest in numbers
    )


def repeats_below(first: Record, below: list[Record]) -> bool:
    """Whether half of this row's cells come again in their columns, as names seldom do."""
    columns = _columns(first, below)
    return 2 * sum(cell in rest for cell, rest in columns) >= len(columns) > 0


def _columns(first: Record, below: list[Record]) -> list[tuple[str, list[str]]]:
    """Each filled cell of the first row, and the filled cells under it."""
    rows = [first.cells, *(record.cells for record in below[:50] if record.cells != first.cells)]
    columns = (list(map(trimmed, column)) for column in zip_longest(*rows, fillvalue=""))
    return [(cell, list(filter(_is_filled, rest))) for cell, *rest in columns if _is_filled(cell)]


def _is_filled(text: str) -> bool:
    return text not in DEFAULT_MISSING and not GAP_WORD.fullmatch(text)


def _number(text: str) -> float | None:
    number, _ = split_unit(text)
    return number_of(number, marks[0]) if (marks := marks_fitting(number)) else None


def _is_value(text: str) -> bool:
    return _number(text) is not None or bool(_DATE.fullmatch(text))


def _are_labels(numbers: list[float]) -> bool:
    """Years, even steps, or more numbers in order than chance would give."""
    steps = [after - before for before, after in pairwise(numbers)]
    if not (all(step > 0 for step in steps) or all(step < 0 for step in steps)):
        return False
    is_even = len(set(steps)) == 1 and (len(steps) > 1 or numbers in ([0, 1], [1, 2]))
    return is_even or len(numbers) >= 6 or all(number in _YEARS for number in numbers)


def _is_among(value: float | None, others: list[float | None]) -> bool:
    known = [each for each in others if each is not None]
    if value is None or not known:
        return False
    reach = max(known) - min(known) if len(known) > 5 else max(map(abs, known))
    return min(known) - reach <= value <= max(known) + reach
