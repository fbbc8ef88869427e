"""Telling a column's type from its cells, and telling when that would be a mere guess."""

import re
from dataclasses import dataclass

import numpy as np

from dslc_runtime.data.spelling import marks_fitting, split_unit
from dslc_runtime.data.tables.dates import format_of_numbers, possible_formats
from dslc_runtime.data.tables.numbers import AmbiguousError, read_numbers, unit_of
from dslc_runtime.data.tables.table import Cells, Table
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

MOST_CATEGORIES = 100
FEW_VALUES = 20

_FEWEST_ROWS_FOR_AN_ID = 20
_ID_NAME = re.compile(r"(^|[\W_])(?i:id|uuid|guid)$|[a-z](Id|ID)$")
_SAVED_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)?")
_MAYBE_INDEX = re.compile(r"index|level_0|(?i:row ?(names?|number|no\.?)?|#|no\.|nr\.?)")
_LONGEST_SYMBOL = 6
_DATE_NAME = re.compile(r"(^|[\W_])(?i:date|datetime|timestamp)($|[\W_])|[a-z]Date$")
_TOTAL = re.compile(
    r"(grand |sub ?)?(totals?|totale?|sum|summe|gesamt|somme|合计|合計):?", re.IGNORECASE
)
_WAYS_OUT = {
    "empty": ("", '"ignore"'),
    "id": ("give it an input with a `vocabulary`, or ", '"ignore", "category" or "number"'),
    "index": ("", '"ignore", "category", "number" or "date"'),
    "date": ("", '"date", "category" or "ignore"'),
    "mixed": ("mend the cell, add it to data.missing, or ", '"category" or "ignore"'),
    "quantity": ("give every cell one unit, name it in data.units, or ", '"category" or "ignore"'),
    "text": ("give it an input with a `vocabulary`, or ", '"text", "category" or "ignore"'),
}


@dataclass(frozen=True)
class Guess:
    """`look` is "number" or "category", which need no word from the user, or else a doubt."""

    look: str
    reason: str = ""
    numbers: Array | None = None  # kept, so that they need not be read again


def guess_type(cells: Cells, may_count_rows: bool = True) -> Guess:
    """The doubts are "empty", "id", "index", "date", "mixed", "quantity" and "text"."""
    numbers = read_numbers(cells)
    is_number, is_text = np.isfinite(numbers), np.isinf(numbers)
    where = f"{cells.table.title}, column {cells.name!r}"
    if not (is_number.any() or is_text.any()):
        return Guess("empty", f"{where} has no values")
    is_date = _holds_dates(cells, numbers)
    if _SAVED_INDEX.fullmatch(cells.name) or (not is_date and _is_index(cells, numbers)):
        return Guess("index", f"{where} is an id: the index that was saved with a data frame")
    if _ID_NAME.search(cells.name) or (may_count_rows and _counts_rows(numbers)):
        return Guess("id", f"{where} looks like an id")
    if is_date:
        return Guess("date", f"{where} looks like a date")
    if _counts_things(cells):
        return Guess("category")
    if not is_text.any():
        return Guess("number", numbers=numbers)
    if all(map(_is_quantity, cells.texts())):
        bad = cells.mapped(lambda text: bool(split_unit(text)[1])) == 1
        if (bad := bad & is_text).any():
            reason = f"{cells.describe(bad)} has a unit that not all of the column's cells share"
            return Guess("quantity", reason, numbers)
    if is_number.any():
        reason = f"{cells.describe(is_text)} is not a number, and other cells of the column are"
        return Guess("mixed", reason, numbers)
    distinct = cells.count_distinct()
    if distinct == is_text.sum() >= _FEWEST_ROWS_FOR_AN_ID:
        return Guess("id", f"{where} looks like an id, as no two rows share a value")
    if distinct > MOST_CATEGORIES:
        return Guess("text", f"{where} has {distinct:,} different texts")
    return Guess("category")


def refusal(guess: Guess) -> str:
    mend, types = _WAYS_OUT[guess.look]
    return f"{guess.reason}; {mend}type the column in data.column_types, as {types}"


def _holds_dates(cells: Cells, numbers: Array) -> bool:
    if not np.isfinite(numbers).any():
        return bool(possible_formats(cells))
    if np.isinf(numbers).any():
        return False
    if _DATE_NAME.search(cells.name) and np.nanmin(numbers) >= 1e4:
        return True
    is_month_first = np.nanmin(numbers) >= 1 and np.nanmax(numbers) < 13
    return bool(is_month_first and format_of_numbers(cells)) and any(
        text.startswith("0") for text in cells.texts()
    )


def _is_index(cells: Cells, numbers: Array) -> bool:
    """Row labels stay in order when rows are filtered or shuffled, and can give a target away."""
    if not (cells.may_be_index or _MAYBE_INDEX.fullmatch(cells.name)):
        return False
    are_whole = np.isfinite(numbers).all() and (numbers % 1 == 0).all()
    are_distinct = len(np.unique(numbers)) == len(numbers) >= _FEWEST_ROWS_FOR_AN_ID
    return bool(are_whole and (are_distinct or cells.is_unnamed))


def _counts_things(cells: Cells) -> bool:
    """A few texts such as `3 bedrooms` are sound categories too, unless `units` names the word."""
    is_word = len(unit_of(cells)) > _LONGEST_SYMBOL
    is_stated = any(cells in cells.table.matching(name) for name in cells.table.settings.units)
    return is_word and not is_stated and cells.count_distinct() <= FEW_VALUES


def _is_quantity(text: str) -> bool:
    number, unit = split_unit(text)
    return bool(marks_fitting(number)) and len(unit) <= _LONGEST_SYMBOL + 1


def _counts_rows(numbers: Array) -> bool:
    if len(numbers) < _FEWEST_ROWS_FOR_AN_ID or numbers[0] not in (0, 1):
        return False
    return bool(np.array_equal(numbers, numbers[0] + np.arange(len(numbers))))


def refuse_total_row(table: Table) -> None:
    """A last row that is labelled as a total, or has gaps and sums a column, is not data."""
    if not table.last_row or table.rows < 3:
        return
    last = list(zip(table.columns, table.last_row, strict=True))
    filled = [(cells, text) for cells, text in last if text]
    is_total = any(
        _TOTAL.fullmatch(text) and (cells.mapped(text.__eq__) == 1).sum() == 1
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
