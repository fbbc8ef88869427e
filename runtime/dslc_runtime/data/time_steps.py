"""How far apart the rows of a series are, and how many times between them have no row."""

from dataclasses import dataclass

import numpy as np

from dslc_runtime.engine import Array

_JITTER = 0.25  # of a step; months differ by a tenth, and clocks drift
_DAYS_TO_SHOW_A_WEEK = 21
_WEEKDAY_OF_1970 = 3  # from Monday


@dataclass(frozen=True)
class TimeStep:
    size: float
    weekdays: str | None = None  # for a step of one day, those that count: "1111100" has no weekend

    def between(self, earlier: Array, later: Array) -> Array:
        """In steps, and NaN where that is no whole number."""
        if self.weekdays:
            first, last = (np.floor(each).astype("datetime64[D]") for each in (earlier, later))
            fits = np.is_busday(first, self.weekdays) & np.is_busday(last, self.weekdays)
            steps = np.maximum(np.busday_count(first, last, self.weekdays), 1)
            return np.where(fits & (later - earlier > 1 - _JITTER), steps, np.nan)
        steps = (later - earlier) / self.size
        whole = np.round(steps)
        return np.where((np.abs(steps - whole) <= _JITTER) & (whole >= 1), whole, np.nan)


def usual_step(earlier: Array, later: Array, are_days: bool) -> TimeStep | None:
    """From neighbouring rows' times. Absent rows only lengthen steps, so it is a short one."""
    if len(earlier) == 0:
        return None
    distances = later - earlier
    short = np.quantile(distances, 0.25, method="lower")
    size = float(distances[np.abs(distances / short - 1) <= _JITTER].mean())
    if are_days and size == 1 and later.max() - earlier.min() >= _DAYS_TO_SHOW_A_WEEK:
        days = np.floor(np.concatenate([earlier, later])).astype(np.int64)
        occurs = np.bincount((days + _WEEKDAY_OF_1970) % 7, minlength=7) > 0
        if not occurs.all():
            return TimeStep(size, "".join(str(int(each)) for each in occurs))
    return TimeStep(size)
