"""Dates and times as tables spell them, and as features."""

import re

import numpy as np

from dslc_runtime.data.tables.numbers import AmbiguousError, read_numbers
from dslc_runtime.data.tables.store import literal
from dslc_runtime.data.tables.table import Cells
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

ISO = "iso"
SERIAL = "spreadsheet serial"
UNIX = "unix seconds"

_DAYS = (
    *(f"%d{gap}%m{gap}{year}" for gap in "/-." for year in ("%Y", "%y")),
    *(f"%m{gap}%d{gap}{year}" for gap in "/-" for year in ("%Y", "%y")),
    *(
        f"%d{gap}{month}{gap}{year}"
        for gap in " -"
        for month in ("%b", "%B")
        for year in ("%Y", "%y")
    ),
    *("%y/%m/%d", "%y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%Y年%m月%d日"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%A, %B %d, %Y", "%A, %d %B %Y"),
    *("%Y-%m", "%m/%Y", "%b %Y", "%B %Y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_SECONDS_A_DAY = 86_400
_SERIAL_OF_1970 = 25_569
_PERIODS = (1.0, 7.0, 365.2425)  # in days


def read_dates(cells: Cells, usual: str | None = None) -> tuple[Array, str | None]:
    """Days since 1970, with NaN for a gap, and their format. `usual` settles a doubt."""
    if cells.first(f"{cells.text} IS NOT NULL") is None:
        return np.full(cells.table.rows, np.nan), usual
    readings = {each: _days(cells, each) for each in possible_formats(cells)}
    readings = readings or _as_counts(cells)
    faults = {each: int(np.isinf(days).sum()) for each, days in readings.items()}
    best = min(faults, key=lambda each: (faults[each], each != usual))
    if faults[best]:
        raise DslcError(
            f"{cells.describe(np.isinf(readings[best]))} is not a date"
            f"{'' if faults[best] == cells.table.rows else ' like the others'}; mend it, or set "
            "data.date_format"
        )
    for other, days in readings.items():
        differs = ~np.isnan(days) & (days != readings[best])
        if best != usual and not faults[other] and differs.any():
            raise AmbiguousError(
                f"{cells.describe(differs)} can be read as {best} or as {other}; "
                "set data.date_format to one of them"
            )
    return readings[best], best


def possible_formats(cells: Cells) -> list[str]:
    """The formats that the first value fits. The one that the settings name rules out others."""
    first = cells.first(f"{cells.text} IS NOT NULL") or ""
    if not re.search(r"\d", first) or len(first) > 60:
        return []
    chosen = cells.table.settings.date_format
    # Dates that start with the year are never in doubt, so they need not fit the setting.
    formats = [chosen, ISO] if chosen else [ISO, *_DAYS]
    seconds = ", ".join(_seconds("t", each) for each in formats)
    found = cells.table.query(f"SELECT {seconds} FROM (SELECT {literal(first)} AS t)")[0]
    fitting = [each for each, value in zip(formats, found, strict=True) if value is not None]
    return fitting[:1] if chosen else fitting


def date_features(days: Array) -> Array:
    """The days themselves, then the sine and cosine of the day's, week's and year's cycles."""
    angles = [2 * np.pi * (days % period / period) for period in _PERIODS]
    return np.stack([days, *(wave(angle) for angle in angles for wave in (np.sin, np.cos))], 1)


def _seconds(text: str, date_format: str) -> str:
    if date_format == ISO:
        # A time with an offset is moved to UTC, and one without is taken to be in it.
        is_iso = f"regexp_matches({text}, '^[0-9]{{4}}-')"
        return f"CASE WHEN {is_iso} THEN epoch(try_cast({text} AS TIMESTAMPTZ)) END"
    times = ("",) if re.search("%[HI]", date_format) else _TIMES
    formats = ", ".join(literal(date_format + time) for time in times)
    parsed = f"try_strptime({text}, [{formats}])"
    # DuckDB lets %Y take "24", as the year 24.
    return f"CASE WHEN year({parsed}) BETWEEN 1000 AND 9999 THEN epoch({parsed}) END"


def _days(cells: Cells, date_format: str) -> Array:
    seconds = f"coalesce({_seconds(cells.text, date_format)}, 'inf'::DOUBLE)"
    found = cells.fetch(f"CASE WHEN {cells.text} IS NULL THEN 'nan'::DOUBLE ELSE {seconds} END")
    return found / _SECONDS_A_DAY


def _as_counts(cells: Cells) -> dict[str, Array]:
    """Dates that were saved as plain numbers. Their size tells the unit."""
    counts = read_numbers(cells)

    def within(low: float, high: float) -> Array:
        return np.where((counts < low) | (counts > high), np.inf, counts)

    return {SERIAL: within(1e4, 1e5) - _SERIAL_OF_1970, UNIX: within(1e8, 1e10) / _SECONDS_A_DAY}
