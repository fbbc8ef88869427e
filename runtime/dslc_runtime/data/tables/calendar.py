"""The times that come after a series, spelled as its own are."""

import re
from datetime import UTC, datetime, timedelta

import numpy as np

from dslc_runtime.data.tables.dates import (
    EPOCH,
    ISO,
    QUARTER_OR_WEEK,
    SECONDS_A_DAY,
    SERIAL,
    SERIAL_OF_1970,
    UNIX,
    days_of,
)
from dslc_runtime.data.time_steps import TimeStep
from dslc_runtime.engine import Array

_DAYS_A_MONTH = 365.2425 / 12
_CLOCK = re.compile(r"([T ])\d\d?:\d\d?(:\d\d?(\.\d+)?)?\s*([AaPp][Mm]\b)?(.*)")


def months_in(step: TimeStep, days: Array) -> int:
    """How many calendar months make a step of these dates, or 0 if it is a number of days."""
    months = round(step.size / _DAYS_A_MONTH)
    if not months or abs(step.size / (months * _DAYS_A_MONTH) - 1) > 0.09:
        return 0
    day, is_last = _days_of_month(days)
    keeps_its_day = len(set(day[~is_last].tolist())) <= 1
    return months if keeps_its_day or (np.diff(days) % step.size).any() else 0


def times_after(times: Array, step: TimeStep, count: int, are_days: bool) -> Array:
    """`times` are those of one series so far, in rising order."""
    steps, last = np.arange(1, count + 1), times[-1]
    if not are_days:
        if step.size % 1 == 0 or (times % 1).any():
            return np.asarray(last + steps * step.size)
        # Whole numbers at a fractional step are months, as a spreadsheet counts their days.
        return times_after(times - SERIAL_OF_1970, step, count, True) + SERIAL_OF_1970
    if step.weekdays:
        dates = np.busday_offset(_dates(last), steps, "backward", step.weekdays)
    elif months := months_in(step, times):
        day, is_last = _days_of_month(times)
        usual = 31 if is_last.all() else day.max() if is_last[-1] else day[-1]
        month = _dates(last).astype("datetime64[M]") + steps * months
        dates = np.minimum(_first_days(month) + (usual - 1), _first_days(month + 1) - 1)
    else:
        offsets = steps * step.size
        return np.asarray(
            last + (offsets if (times % 1).any() or step.size < 1 else offsets.round())
        )
    return np.asarray(dates.astype(np.int64) + last % 1)


def spelled_like(sample: str, time: float, date_format: str | None) -> str:
    """As ISO has it, if the sample's way would be read back as another time."""
    if date_format is None:
        return f"{time:.15g}" if abs(time) >= 1e9 else f"{time:.12g}"
    if date_format in (SERIAL, UNIX):
        return f"{time + SERIAL_OF_1970 if date_format == SERIAL else time * SECONDS_A_DAY:.12g}"
    seconds = time * SECONDS_A_DAY
    moment = EPOCH + timedelta(seconds=round(seconds, 3))
    text = _spelled(sample, moment, date_format)
    if abs(days_of(text, date_format) * SECONDS_A_DAY - seconds) < 0.002:
        return text
    return moment.isoformat(" ").removesuffix(" 00:00:00")


def _spelled(sample: str, moment: datetime, date_format: str) -> str:
    if date_format == QUARTER_OR_WEEK:
        year, week, _ = moment.isocalendar()
        is_week = "w" in sample.lower()
        year, place = (year, f"{week:02}") if is_week else (moment.year, (moment.month + 2) // 3)
        return re.sub(r"(?i)(?<=[QW])\d\d?", str(place), re.sub(r"\d{4}", str(year), sample))
    clock = None if re.search("%[HI]", date_format) else _CLOCK.search(sample)
    if date_format == ISO and clock and clock[5]:  # a zone
        return moment.replace(tzinfo=UTC).isoformat(clock[1])
    if clock:
        hour, half = ("%I", " %p") if clock[4] else ("%H", "")
        after = f"{clock[1]}{hour}:%M{':%S' * bool(clock[2])}{'.%f' * bool(clock[3])}{half}"
    codes = "%Y-%m-%d" if date_format == ISO else date_format.replace("%-", "%")
    return moment.strftime(codes + after if clock else codes)


def _dates(days: Array) -> Array:
    return np.asarray(np.floor(days).astype(np.int64).astype("datetime64[D]"))


def _first_days(months: Array) -> Array:
    return months.astype("datetime64[D]")


def _days_of_month(days: Array) -> tuple[Array, Array]:
    """Each one's number from 1, and whether it is its month's last."""
    dates = _dates(days)
    months = dates.astype("datetime64[M]")
    return (dates - _first_days(months)).astype(np.int64) + 1, dates + 1 == _first_days(months + 1)
