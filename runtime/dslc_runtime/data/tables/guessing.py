"""Telling a column's type from its cells, and telling when that would be a mere guess."""

import re
from dataclasses import dataclass

import numpy as np

from dslc_runtime.data.tables.dates import possible_formats
from dslc_runtime.data.tables.numbers import AmbiguousError, read_numbers
from dslc_runtime.data.tables.store import literal
from dslc_runtime.data.tables.table import Cells, Table
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

MOST_CATEGORIES = 100

_FEWEST_ROWS_FOR_AN_ID = 20
_ID_NAME = re.compile(r"(^|[\W_])(?i:id|uuid|guid)$|[a-z](Id|ID)$|^Unnamed: 0$")
_DATE_NAME = re.compile(r"(^|[\W_])(?i:date|datetime|timestamp)($|[\W_])|[a-z]Date$")
_QUANTITY = r"[+-]?([$€£¥]\s?[+-]?[\d.,]+|[\d.,]*\d\s?[^\d\s.,][^\d]{0,5}[23]?)"
_TOTAL = re.compile(
    r"(grand |sub ?)?(totals?|totale?|sum|summe|gesamt|somme|合计|合計):?", re.IGNORECASE
)
_WAYS_OUT = {
    "empty": ("", '"ignore"'),
    "id": ("give it an input with a `vocabulary`, or ", '"ignore", "category" or "number"'),
    "date": ("", '"date", "category" or "ignore"'),
    "mixed": ("mend the cell, add it to data.missing, or ", '"category" or "ignore"'),
    "quantity": ("remove the units, or ", '"category" or "ignore"'),
    "text": ("give it an input with a `vocabulary`, or ", '"category" or "ignore"'),
}


@dataclass(frozen=True)
class Guess:
    """`look` is "number" or "category", which need no word from the user, or else a doubt."""

    look: str
    reason: str = ""
    numbers: Array | None = None  # kept, so that they need not be read again


def guess_type(cells: Cells, may_count_rows: bool = True) -> Guess:
    """The doubts are "empty", "id", "date", "mixed", "quantity" and "text"."""
    numbers = read_numbers(cells)
    is_number, is_text = np.isfinite(numbers), np.isinf(numbers)
    where = f"{cells.table.title}, column {cells.name!r}"
    if not (is_number.any() or is_text.any()):
        return Guess("empty", f"{where} has no values")
    if _ID_NAME.search(cells.name) or (may_count_rows and _counts_rows(numbers)):
        return Guess("id", f"{where} looks like an id")
    if not is_text.any():
        if _DATE_NAME.search(cells.name) and np.nanmin(numbers) >= 1e4:
            return Guess("date", f"{where} looks like a date")
        return Guess("number", numbers=numbers)
    if not is_number.any() and possible_formats(cells):
        return Guess("date", f"{where} looks like a date")
    if is_number.any():
        reason = f"{cells.describe(is_text)} is not a number, and other cells of the column are"
        return Guess("mixed", reason, numbers)
    if cells.first(f"NOT regexp_full_match({cells.text}, {literal(_QUANTITY)})") is None:
        return Guess("quantity", f"{cells.describe(is_text)} is a number with a unit")
    distinct = cells.count_distinct()
    if distinct == is_text.sum() >= _FEWEST_ROWS_FOR_AN_ID:
        return Guess("id", f"{where} looks like an id, as no two rows share a value")
    if distinct > MOST_CATEGORIES:
        return Guess("text", f"{where} has {distinct:,} different texts")
    return Guess("category")


def refusal(guess: Guess) -> str:
    mend, types = _WAYS_OUT[guess.look]
    return f"{guess.reason}; {mend}type the column in data.column_types, as {types}"


def _counts_rows(numbers: Array) -> bool:
    if len(numbers) < _FEWEST_ROWS_FOR_AN_ID or numbers[0] not in (0, 1):
        return False
    return bool(np.array_equal(numbers, numbers[0] + np.arange(len(numbers))))


def refuse_total_row(table: Table) -> None:
    """A last row that is labelled as a total, or has gaps and sums a column, is not data."""
    if table.layout is None or table.rows < 3:
        return
    last = list(zip(table.columns, table.last_row(), strict=True))
    filled = [(cells, text) for cells, text in last if text]
    is_total = any(
        _TOTAL.fullmatch(text) and cells.fetch(f"{cells.trimmed} = {literal(text)}").sum() == 1
        for cells, text in filled[:2]
    )
    if is_total or (len(filled) < len(last) and any(_sums_the_rest(each) for each, _ in filled)):
        raise DslcError(f"{table.place(table.rows - 1)}: this is a row of totals; remove it")


def _sums_the_rest(cells: Cells) -> bool:
    try:
        numbers = read_numbers(cells)
    except AmbiguousError:
        return False  # it is refused later, if anything uses it
    above, last = numbers[:-1][np.isfinite(numbers[:-1])], numbers[-1]
    is_telling = (above > 0).sum() >= 8 and last > above.max()
    return bool(is_telling and np.isclose(above.sum(), last, rtol=1e-6))
