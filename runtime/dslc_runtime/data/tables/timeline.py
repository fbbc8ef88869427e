"""A table's series laid end to end, with places for absent times, so that windows can slide."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dslc_runtime.data.framing import Framing
from dslc_runtime.data.messages import warn
from dslc_runtime.data.request import Settings
from dslc_runtime.data.tables.series import Series
from dslc_runtime.data.tables.table import Table
from dslc_runtime.data.time_steps import TimeStep, usual_step
from dslc_runtime.engine import Array

ABSENT = -1


@dataclass(frozen=True)
class Timeline:
    rows: Array  # the table's row at each place, or ABSENT
    groups: Array  # at each place, in rising order
    names: Sequence[str]  # of the groups
    length: int  # of a window
    padding: Array  # whether each place lies before or after its series

    @classmethod
    def of(cls, series: Series, framing: Framing, absent: Array | None = None) -> "Timeline":
        """`absent` counts the times without a row after each of `series.order` but the last."""
        groups = np.zeros_like(series.order) if series.groups is None else series.groups
        groups = groups[series.order]
        # No window reaches across more than its own size, so a longer hole needs no more places.
        reach = framing.length + framing.horizon * bool(framing.pad or framing.ahead)
        holes = np.append(np.zeros(len(groups) - 1, int) if absent is None else absent, 0)
        holes = np.minimum(holes, reach)
        before = (np.diff(groups, prepend=-1) != 0) * (framing.length - 1) * framing.pad
        after = (np.diff(groups, append=-1) != 0) * framing.horizon * framing.pad
        sizes = before + 1 + holes + after
        rows = np.full(sizes.sum(), ABSENT)
        rows[np.cumsum(sizes) - sizes + before] = series.order
        runs = np.stack([before, 1 + holes, after], 1).ravel()
        padding = np.repeat(np.tile([True, False, True], len(groups)), runs)
        return cls(rows, np.repeat(groups, sizes), series.names, framing.length, padding)

    @cached_property
    def places(self) -> Array:
        """Of each row of the table."""
        present = np.flatnonzero(self.rows != ABSENT)
        places = np.empty(len(present), np.int64)
        places[self.rows[present]] = present
        return places

    @cached_property
    def group_of_row(self) -> Array:
        return np.asarray(self.groups[self.places])

    def first_window(self) -> Array:
        """Whether each row of the table is in the first window of its series, and so no target."""
        starts = np.searchsorted(self.groups, self.group_of_row)
        return np.asarray(self.places - starts < self.length)

    def members(self, rows: Array) -> Array:
        """Whether each place holds one of these rows of the table."""
        is_member = np.zeros(len(self.rows), bool)
        is_member[self.places[rows]] = True
        return is_member

    def windows(self, size: int) -> Array:
        """Each place at which `size` places of one group start."""
        starts = np.arange(max(0, len(self.rows) - size + 1))
        return np.asarray(starts[self.groups[starts] == self.groups[starts + size - 1]])

    def arranged(self, values: Array, gap: float) -> Array:
        """From a value for each row of the table to one for each place."""
        result = values[self.rows]
        result[self.rows == ABSENT] = gap
        return np.asarray(result)

    def carried(self, values: Array) -> Array:
        """Likewise, with the row before in the place of an absent one, or else the first."""
        present = np.flatnonzero(self.rows != ABSENT)
        before = np.cumsum(self.rows != ABSENT) - 1
        first = np.searchsorted(self.groups[present], self.groups)
        return np.asarray(values[self.rows[present[np.maximum(before, first)]]])

    def interpolated(self, values: Array) -> Array:
        """Likewise, with absent rows spread evenly between their neighbours."""
        present = np.flatnonzero(self.rows != ABSENT)
        spread = np.interp(np.arange(len(self.rows)), present, values[self.rows[present]])
        return np.where(self.padding, np.nan, spread)

    def filled(self, values: Array) -> Array:
        """Likewise, with each gap at the mean of its series' last `length` values.

        That follows a trend, and gives away nothing later. Gaps at the start take the first values.
        """
        values = self.arranged(values, np.nan)
        is_gap = np.isnan(values)
        gaps, known = np.flatnonzero(is_gap & ~self.padding), np.flatnonzero(~is_gap)
        if len(gaps) == 0 or len(known) == 0:
            return values
        groups, known_groups = self.groups[gaps], self.groups[known]
        first, last = (np.searchsorted(known_groups, groups, side) for side in ("left", "right"))
        stop = np.searchsorted(known, gaps)
        stop = np.where(stop > first, stop, np.minimum(first + self.length, last))
        start = np.maximum(first, stop - self.length)
        offset = values[known].mean()
        sums = np.append(0, np.cumsum(values[known] - offset))
        with np.errstate(invalid="ignore"):  # a series with no values keeps its gaps
            values[gaps] = (sums[stop] - sums[start]) / (stop - start) + offset
        return values


@dataclass(frozen=True)
class Spacing:
    """How the times of a table's series are spaced."""

    step: TimeStep | None = None
    absent: Array | None = None  # as `Timeline.of` takes it, if the times fit the step
    uneven: Array | None = None  # which rows of the table are not one step after the row before

    def warn(self, table: Table, settings: Settings, counts_rows: bool) -> None:
        if self.uneven is None or not self.uneven.any():
            return
        where = table.column(settings.time_column or "").describe(self.uneven)
        if counts_rows or self.absent is None:
            warn(
                f"{where} is not one step after the row before: times are missing or unevenly "
                f"spaced in {self.uneven.sum():,} places, and windows count rows all the same"
            )
        else:
            warn(
                f"{where} comes after missing times ({self.absent.sum():,} in all). They count as "
                "rows of gaps; add their rows if they stand for a value, such as 0"
            )


def find_spacing(series: Series, settings: Settings, step: TimeStep | None = None) -> Spacing:
    """By default, the step is the series' own."""
    if series.times is None or not settings.time_column:
        return Spacing()
    order = series.order
    times = series.times[order]
    groups = np.zeros_like(order) if series.groups is None else series.groups[order]
    pairs = np.flatnonzero(np.diff(groups) == 0)
    earlier, later = times[pairs], times[pairs + 1]
    step = step or usual_step(earlier, later, are_days=series.date_format is not None)
    if step is None:
        return Spacing()
    steps = step.between(earlier, later)
    uneven = np.zeros(len(order), bool)
    uneven[order[pairs + 1]] = steps != 1
    # Times that are mostly absent, or off the step, are of another kind: events, or opening hours.
    if np.isnan(steps).any() or (steps - 1).sum() > len(order):
        return Spacing(None, None, uneven)
    absent = np.zeros(len(order) - 1, np.int64)
    absent[pairs] = steps - 1
    return Spacing(step, absent, uneven)
