"""Dates and times as tables spell them, and as features."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from zoneinfo import ZoneInfo

import numpy as np

from dslc_runtime.data.messages import warn
from dslc_runtime.data.tables.numbers import AmbiguousError, read_numbers
from dslc_runtime.data.tables.table import Cells
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

ISO = "iso"
SERIAL = "spreadsheet serial"
UNIX = "unix seconds"
QUARTER_OR_WEEK = "quarter or week"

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
    *("%Y-%m", "%m/%Y", "%m-%Y", "%Y/%m", "%b %Y", "%B %Y"),
)
_ISO = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?)(?:[T\s]+(\d\d?):(\d\d?)(?::(\d\d?(?:\.\d*)?))?)?"
    r"\s*(?:Z|UTC|GMT|([+-])(\d\d):?(\d\d)?|([A-Za-z][\w/]*))?"
)
_WITH_TIME = re.compile(r"(.*\S)\s+(\d\d?):(\d\d?)(?::(\d\d?(?:\.\d+)?))?\s*([AaPp][Mm])?")
_QUARTER_OR_WEEK = re.compile(
    r"(?=.*(?P<year>\d{4}))(?:\d{4}[-/ ]?)?(?P<unit>[QW])(?P<place>\d\d?)(?:[-/ ]\d{4})?",
    re.IGNORECASE,
)
_TWO_PARTS = re.compile(r"(\d\d?)[.,](\d{1,4})")
_ONE_NUMBER = re.compile(r"\d+([.,]\d+)?")
_YEAR = r"(1[89]|2[01])\d\d"
_MONTH = r"(0?[1-9]|1[0-2])"
_NUMBERS_THAT_ARE_DATES = {
    "%m.%Y": re.compile(rf"{_MONTH}\.(1[89]|2[01]?)\d{{0,2}}"),  # 3.2010 may have lost its zero
    "%Y.%m": re.compile(rf"{_YEAR}\.{_MONTH}"),
    "%Y%m": re.compile(rf"{_YEAR}(0[1-9]|1[0-2])"),
    "%Y%m%d": re.compile(rf"{_YEAR}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"),
}
EPOCH = datetime(1970, 1, 1)
SECONDS_A_DAY = 86_400
SERIAL_OF_1970 = 25_569
_PERIODS = (1.0, 7.0, 365.2425)  # in days


def read_dates(cells: Cells, usual: str | None = None) -> tuple[Array, str | None]:
    """Days since 1970, with NaN for a gap, and their format. `usual` settles a doubt."""
    if not any(cells.texts()):
        return np.full(cells.table.rows, np.nan), usual
    if usual not in (None, SERIAL, UNIX) and not np.isinf(days := _days(cells, usual)).any():
        return days, usual
    readings = {each: _days(cells, each) for each in possible_formats(cells)}
    if not readings and _QUARTER_OR_WEEK.fullmatch(next(cells.texts())):
        readings = {QUARTER_OR_WEEK: _days(cells, QUARTER_OR_WEEK)}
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


def read_times(cells: Cells, usual: str | None = None) -> tuple[Array, str | None]:
    """A time column's numbers, or its days and their format."""
    settings, first = cells.table.settings, next(cells.texts(), "")
    for settled in (usual, settings.date_format):
        if settled and math.isfinite(days_of(first, settled)):
            return read_dates(cells, settled)
    if np.isinf(numbers := read_numbers(cells)).any():
        return read_dates(cells, usual)
    if any(
        kind == "number" and cells in cells.table.matching(name)
        for name, kind in settings.column_types.items()
    ):
        return numbers, None
    found = format_of_numbers(cells)
    if not (cells.table.is_first or usual) and "." in (found or "."):
        return numbers, None  # as they were in training
    where = cells.describe(~np.isnan(numbers))
    if found:
        if "." in found and not any(text.startswith("0") for text in cells.texts()):
            warn(
                f"{where} may be a date or a decimal, and is read as a year's month; set "
                f'data.date_format to "{found}", or type the column as "number"'
            )
        return read_dates(cells, found)
    if _may_start_with_the_lesser_part(cells):
        raise AmbiguousError(
            f'{where} may be a date or a decimal; set data.date_format, as to "%m.%y" or for '
            'weeks "%V.%G", or type the column as "number"'
        )
    return numbers, None


def _may_start_with_the_lesser_part(cells: Cells) -> bool:
    """As 3.11 and 27.2011 do, which sort wrongly as decimals. Their fractions are a few years."""
    pairs = set()
    for text in cells.texts():
        if not (found := _TWO_PARTS.fullmatch(text)) or not 1 <= int(found[1]) <= 53:
            return False
        pairs.add(found.groups())
    if any(whole.startswith("0") and len(fraction) == 2 for whole, fraction in pairs):
        return True
    digits = max((len(fraction) for _, fraction in pairs), default=0)
    years = {int(fraction.ljust(digits, "0")) for _, fraction in pairs}  # 3.1 was 3.10
    is_one_run = sum((year + 1) % 10**digits not in years for year in years) == 1
    are_years = digits == 2 or all(re.fullmatch(_YEAR, str(year)) for year in years)
    return is_one_run and are_years and 2 <= len(years) <= 50 and len({x for x, _ in pairs}) > 2


def format_of_numbers(cells: Cells) -> str | None:
    """The format, if every cell is a date that passes for a number, as 03.2011 does."""
    for found, pattern in _NUMBERS_THAT_ARE_DATES.items():
        if all(map(pattern.fullmatch, cells.texts())) and (texts := set(cells.texts())):
            decimals = {text.partition(".")[2] for text in texts}
            if found == "%m.%Y" and not any(len(each) == 4 for each in decimals):
                return None
            if found == "%Y.%m":  # 2011.1, 2011.2 and so on may be tenths of a year
                has_two_digits = "10" in decimals or min(map(len, decimals)) == 2
                return found if has_two_digits and len(decimals) > 1 else None
            return found
    return None


def possible_formats(cells: Cells) -> list[str]:
    """The formats that the first value fits. The one that the settings name rules out others."""
    first = next(cells.texts(), "")
    if not re.search(r"\d", first) or len(first) > 60:
        return []
    chosen = cells.table.settings.date_format
    # Dates that start with the year are never in doubt, so they need not fit the setting.
    formats = [chosen, ISO] if chosen else [ISO, *_DAYS]
    if not chosen and _ONE_NUMBER.fullmatch(first):
        found = format_of_numbers(cells)
        formats = [found] if found else ["%Y%m%d"] * (len(first) == 8)
    fitting = [each for each in formats if math.isfinite(days_of(first, each))]
    return fitting[:1] if chosen else fitting


def date_features(days: Array) -> Array:
    """The days themselves, then the sine and cosine of the day's, week's and year's cycles."""
    angles = [2 * np.pi * (days % period / period) for period in _PERIODS]
    return np.stack([days, *(wave(angle) for angle in angles for wave in (np.sin, np.cos))], 1)


def days_of(text: str, date_format: str) -> float:
    """Since 1970, or infinity if the text does not fit the format."""
    with suppress(ValueError, OverflowError):
        parse = {ISO: _iso, QUARTER_OR_WEEK: _first_day}.get(date_format)
        moment = parse(text) if parse else _formatted(text, date_format)
        if moment.tzinfo:  # a time without an offset is taken to be in UTC
            moment = moment.astimezone(UTC).replace(tzinfo=None)
        return (moment - EPOCH).total_seconds() / SECONDS_A_DAY
    return math.inf


def _iso(text: str) -> datetime:
    if text[4:5] == text[7:8] == "-":
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    if not (found := _ISO.fullmatch(text)):
        raise ValueError(text)
    year, month, day, hour, minute, second, sign, hours, minutes, zone = found.groups("")
    moment = datetime(int(year), int(month), int(day)) + _time_of_day(hour, minute, second)
    if sign:
        return moment - int(f"{sign}1") * _time_of_day(hours, minutes, "")
    try:
        return moment.replace(tzinfo=ZoneInfo(zone)) if zone else moment
    except (LookupError, OSError):
        raise ValueError(text) from None


def _first_day(text: str) -> datetime:
    """Of a quarter, or of an ISO week."""
    if not (found := _QUARTER_OR_WEEK.fullmatch(text)):
        raise ValueError(text)
    year, place = int(found["year"]), int(found["place"])
    if found["unit"] in "Qq":
        return datetime(year, 3 * place - 2, 1)
    return datetime.fromisocalendar(year, place, 1)


def _formatted(text: str, date_format: str) -> datetime:
    if re.search("%[UVW]", date_format) and not re.search("%[aAuwdj]", date_format):
        return _strptime(f"{text} 1", f"{date_format} %u")  # Python takes no week without its day
    if date_format == "%m.%Y":
        text = text.ljust(text.find(".") + 5, "0")
    if "%H" in date_format or "%I" in date_format or not (found := _WITH_TIME.fullmatch(text)):
        return _strptime(text, date_format)
    day, hour, minute, second, half = found.groups("")
    if half:
        if not 1 <= int(hour) <= 12:
            raise ValueError(text)
        hour = str(int(hour) % 12 + 12 * (half.upper() == "PM"))
    return _strptime(day, date_format) + _time_of_day(hour, minute, second)


@lru_cache(maxsize=1 << 14)
def _strptime(text: str, date_format: str) -> datetime:
    # Python takes unpadded numbers anyway, and has one code for fractions of a second.
    codes = re.sub("%[gn]", "%f", date_format.replace("%-", "%"))
    try:
        return datetime.strptime(text, codes)
    except re.error:  # a code stands twice
        raise ValueError(text) from None


def _time_of_day(hour: str, minute: str, second: str) -> timedelta:
    hours, minutes, seconds = int(hour or 0), int(minute or 0), float(second or 0)
    if (hours, minutes, seconds) > (24, 0, 0) or max(minutes, seconds) >= 60:
        raise ValueError(hour)
    return timedelta(0, 3600 * hours + 60 * minutes + seconds)


def _days(cells: Cells, date_format: str | None) -> Array:
    if date_format == "%Y.%m":
        decimals = {text.partition(".")[2] for text in cells.texts()}
        may_lack_zeros = cells.holds_numbers or any(each.startswith("0") for each in decimals)
        if "1" in decimals and may_lack_zeros:
            raise AmbiguousError(
                f"{cells.describe(cells.mapped(lambda text: text.endswith('.1')) == 1)} may be "
                "January or October; write the months as in 2011-01"
            )
    return cells.mapped(partial(days_of, date_format=date_format or ISO))


def _as_counts(cells: Cells) -> dict[str, Array]:
    """Dates that were saved as plain numbers. Their size tells the unit."""
    counts = read_numbers(cells)

    def within(low: float, high: float) -> Array:
        return np.where((counts < low) | (counts > high), np.inf, counts)

    return {SERIAL: within(1e4, 1e5) - SERIAL_OF_1970, UNIX: within(1e8, 1e10) / SECONDS_A_DAY}
