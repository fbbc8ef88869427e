"""Which windows of a table each split has."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dslc_runtime.data.messages import warn
from dslc_runtime.data.preprocessing import Preprocessing
from dslc_runtime.data.request import Settings
from dslc_runtime.data.tables.series import Series
from dslc_runtime.data.tables.table import Table
from dslc_runtime.data.tables.timeline import Timeline, find_spacing
from dslc_runtime.data.time_steps import TimeStep
from dslc_runtime.engine import Array
from dslc_runtime.errors import listed
from dslc_runtime.problems import SpecError

_FEWEST_LEFT = 0.1  # of a split's windows, once those with an absent target are left out


@dataclass(frozen=True)
class SplitWindows:
    timeline: Timeline
    starts: Array  # of all the windows that have room for their targets
    parts: Mapping[str, Array]  # by split, places in `starts`
    step: TimeStep | None  # None if the windows count rows


def split_windows(
    table: Table,
    settings: Settings,
    series: Series,
    parts: Mapping[str, Array],
    fitted: Preprocessing | None,
) -> SplitWindows:
    """`parts` holds each split's rows. Absent times count as gaps, if that leaves enough."""
    assert settings.window
    length, horizon = settings.window["length"], settings.window.get("horizon", 1)
    spacing = find_spacing(series, settings, fitted.time_step if fitted else None)
    found = _windows(Timeline.of(series, length), parts, horizon, None)
    if spacing.step and (fitted is None or fitted.time_step):
        spaced = _windows(Timeline.of(series, length, spacing.absent), parts, horizon, spacing.step)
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
    if short := without_windows(found.timeline, found.starts[found.parts[name]]):
        warn(
            f"{table.title}: `{name}` leaves out {len(short):,} series, whose part in it is too "
            f"short for a window of {length} and its targets: {listed(short)}"
        )
    return found


def without_windows(timeline: Timeline, starts: Array) -> list[str]:
    """The names of the series in which none of these windows lie."""
    return [timeline.names[n] for n in np.setdiff1d(timeline.groups, timeline.groups[starts])]


def _windows(
    timeline: Timeline, parts: Mapping[str, Array], horizon: int, step: TimeStep | None
) -> SplitWindows:
    """A window belongs to the split that holds all its targets."""
    starts = timeline.windows(timeline.length + horizon)
    targets, chosen = starts + timeline.length, {}
    for name, part in parts.items():
        is_member = np.zeros(len(timeline.rows), bool)
        is_member[timeline.places[part]] = True
        members = np.append(0, np.cumsum(is_member))
        chosen[name] = np.flatnonzero(members[targets + horizon] - members[targets] == horizon)
    return SplitWindows(timeline, starts, chosen, step)
