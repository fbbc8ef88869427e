"""Numbers as tables spell them: with either decimal mark, and with thousands set apart."""

from contextlib import suppress

import numpy as np

from dslc_runtime.data.tables.store import literal
from dslc_runtime.data.tables.table import Cells, Table
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

_OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " '’\xa0\u202f"
_EVIDENCE_ROWS = 10_000


class AmbiguousError(DslcError):
    """Cells that can be read in two ways, until a setting chooses one."""


def read_numbers(cells: Cells) -> Array:
    """Float64, with NaN for a gap, and infinity for a cell that is not a finite number."""
    missing = cells.table.settings.missing
    if cells.holds_numbers:
        values = cells.fetch(f"coalesce({cells.value}::DOUBLE, 'nan')")
    else:
        values = _parsed(cells, _decimal_mark(cells))
    for spelling in missing:
        with suppress(ValueError):  # a gap may be spelled as a number, such as -999
            values[values == float(spelling)] = np.nan
    return values


def only_numbers(cells: Cells, values: Array | None = None) -> Array:
    """A column's numbers, if it holds nothing but those and gaps."""
    values = read_numbers(cells) if values is None else values
    if (bad := np.isinf(values)).any():
        raise DslcError(
            f"{cells.describe(bad)} is not a number; mend it, or add it to data.missing if it "
            "stands for a gap"
        )
    return values


def _parsed(cells: Cells, mark: str) -> Array:
    """A quick cast takes the plain cells, and only the others are tidied and matched."""
    raw, other = cells.raw, _OTHER_MARK[mark]
    pointed = raw if mark == "." else f"replace({raw}, ',', '.')"
    # DuckDB would read 2024_01 as a number.
    is_plain = f"NOT contains({raw}, '{other}') AND NOT contains({raw}, '_')"
    quick = f"coalesce(CASE WHEN {is_plain} THEN try_cast({pointed} AS DOUBLE) END, 'inf')"
    values = cells.fetch(quick)
    if (others := np.isinf(values)).any():
        gaps = ", ".join(literal(gap.lower()) for gap in ("", *cells.table.settings.missing))
        tidied = f"translate({cells.trimmed}, {literal(f'−{mark}{other}{_SPACERS}')}, '-.')"
        careful = f"""CASE WHEN lower({cells.trimmed}) IN ({gaps}) THEN 'nan'::DOUBLE
                           WHEN {_fits(cells, mark)} THEN try_cast({tidied} AS DOUBLE) END"""
        values[others] = cells.fetch(f"coalesce({careful}, 'inf')", where=f"isinf({quick})")
    return values


def _fits(cells: Cells, mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{_OTHER_MARK[mark]}{_SPACERS}]\d{{3}})+"
    pattern = rf"[+−-]?((\d+|{grouped})([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    return f"regexp_full_match({cells.trimmed}, {literal(pattern)})"


def _has_mark(cells: Cells) -> str:
    return f"(contains({cells.raw}, '.') OR contains({cells.raw}, ','))"


def _decimal_mark(cells: Cells) -> str:
    """A cell such as 3.750 fits either mark. Its column decides, or else the other columns."""
    table = cells.table
    if table.settings.decimal:
        return table.settings.decimal
    is_marked = f"CASE WHEN {_has_mark(cells)} THEN {_fits(cells, '.')} OR {_fits(cells, ',')} END"
    if (example := cells.first(is_marked)) is None:
        return "."
    if mark := _proven_mark(cells, cells.view) or _mark_of_table(table):
        return mark
    if "." in example and (table.layout is None or table.layout.delimiter == ","):
        return "."
    raise AmbiguousError(
        f"{cells.describe(cells.fetch(f'coalesce({is_marked}, false)'))} may be a decimal or "
        'a number of thousands; set data.decimal to "." or ","'
    )


def _proven_mark(cells: Cells, rows: str) -> str | None:
    point, comma = _fits(cells, "."), _fits(cells, ",")
    decides = f"CASE WHEN {_has_mark(cells)} THEN {point} <> {comma} END"
    found = cells.table.query(f"SELECT {point} FROM {rows} WHERE {decides} LIMIT 1")
    if not found:
        return None
    return "." if found[0][0] else ","


def _mark_of_table(table: Table) -> str:
    """Empty if no column shows it."""
    if table.shown_mark is None:
        texts = (cells for cells in table.columns if not cells.holds_numbers)
        marks = (_proven_mark(each, f"(FROM {each.view} LIMIT {_EVIDENCE_ROWS})") for each in texts)
        table.shown_mark = next(filter(None, marks), "")
    return table.shown_mark
