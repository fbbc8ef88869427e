"""Which windows of a table each split has."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dslc_runtime.data.framing import Framing
from dslc_runtime.data.history import History
from dslc_runtime.data.messages import warn
from dslc_runtime.data.preprocessing import Preprocessing
from dslc_runtime.data.tables.series import Series
from dslc_runtime.data.tables.table import Table
from dslc_runtime.data.tables.timeline import Timeline, find_spacing
from dslc_runtime.data.time_steps import TimeStep
from dslc_runtime.engine import Array
from dslc_runtime.errors import listed
from dslc_runtime.problems import SpecError

_FEWEST_LEFT = 0.1  # of a split's windows, once those with an absent target are left out
_GOLDEN = (5**0.5 - 1) / 2  # the fractions of its multiples spread evenly


@dataclass(frozen=True)
class SplitWindows:
    framing: Framing
    timeline: Timeline
    starts: Array  # of all the windows that have room for their targets
    parts: Mapping[str, Array]  # by split, places in `starts`
    step: TimeStep | None  # None if the windows count rows


def split_windows(
    table: Table,
    framing: Framing,
    series: Series,
    parts: Mapping[str, Array],
    fitted: Preprocessing | None,
) -> SplitWindows:
    """`parts` holds each split's rows. Absent times count as gaps, if that leaves enough."""
    settings, length, horizon = table.settings, framing.length, framing.horizon
    spacing = find_spacing(series, settings, fitted.time_step if fitted else None)
    found = _windows(Timeline.of(series, framing), parts, framing, None)
    if spacing.step and (fitted is None or fitted.time_step):
        timeline = Timeline.of(series, framing, spacing.absent)
        spaced = _windows(timeline, parts, framing, spacing.step)
        if all(len(spaced.parts[x]) >= _FEWEST_LEFT * len(found.parts[x]) for x in parts):
            found = spaced
    spacing.warn(table, settings, counts_rows=found.step is None)

    for name, chosen in found.parts.items():
        if len(chosen) == 0:
            raise SpecError.at(
                ("data", "window"),
                f"{table.title}: `{name}` has too few rows for one window of {length} and its "
                f"{horizon} targets; add rows, or shorten the window",
            )
    name = "train" if "train" in parts else next(iter(parts))
    short = without_windows(found.timeline, found.starts[found.parts[name]])
    if short and not framing.pad:
        warn(
            f"{table.title}: `{name}` leaves out {len(short):,} series, whose part in it is too "
            f"short for a window of {length} and its targets: {listed(short)}"
        )
    return found


def without_windows(timeline: Timeline, starts: Array) -> list[str]:
    """The names of the series in which none of these windows lie."""
    return [timeline.names[n] for n in np.setdiff1d(timeline.groups, timeline.groups[starts])]


def _windows(
    timeline: Timeline, parts: Mapping[str, Array], framing: Framing, step: TimeStep | None
) -> SplitWindows:
    """A window belongs to the split that holds all its targets; or if it is padded, the first."""
    starts = timeline.windows(framing.length + framing.horizon)

    def holds(rows: Array, first: Array, size: int) -> Array:
        members = np.append(0, np.cumsum(timeline.members(rows)))
        return np.asarray(members[first + size] - members[first])

    if framing.pad:
        starts = starts[holds(np.concatenate(list(parts.values())), starts, framing.length) > 0]
    needed = 1 if framing.pad else framing.horizon
    chosen = {
        name: np.flatnonzero(holds(part, starts + framing.length, needed) == needed)
        for name, part in parts.items()
    }
    return SplitWindows(framing, timeline, starts, chosen, step)


def ends_as_times(series: Series, rows: Array, horizon: int) -> Array:
    """Times by which a cut takes the last `horizon` of `rows` from one series after another.

    It goes round again if that is too few, and leaves each series a horizon for as long as it can.
    """
    ordered = series.order[np.isin(series.order, rows)]
    groups = np.zeros_like(ordered) if series.groups is None else series.groups[ordered]
    first, stop = (np.searchsorted(groups, groups, side) for side in ("left", "right"))
    from_end = stop - 1 - np.arange(len(ordered))
    turn = from_end // horizon
    is_spare = stop - first >= (turn + 2) * horizon
    times = np.empty(len(series.order))
    times[ordered] = -np.where(is_spare, turn + groups * _GOLDEN % 1, len(ordered) + from_end)
    return np.asarray(times[rows])


def history_of(table: Table, series: Series, windows: SplitWindows, values: Array) -> History:
    """`values` has the target of each row of the table."""
    timeline, name = windows.timeline, table.settings.time_column
    assert series.times is not None
    texts, codes = table.column(name).coded() if name else ([], np.full(table.rows, -1))
    return History(
        framing=windows.framing,
        origins=windows.starts + timeline.length,
        values=timeline.arranged(values, np.nan),
        groups=timeline.groups,
        names=timeline.names,
        times=timeline.arranged(series.times, np.nan),
        written_times=np.array([*texts, ""], object)[timeline.arranged(codes, -1)],
        date_format=series.date_format,
        step=windows.step,
    )
