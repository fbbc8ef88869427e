"""A first spec that forecasts a table's series."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dslc.starter.choices import Choices, each_warning_once
from dslc.starter.columns import choose_type, learn_gaps, open_for
from dslc.starter.forecast_recipe import KNOWN, PAST, forecast_spec
from dslc.starter.seasons import find_season
from dslc.starter.spec_file import refuse_existing, seen_from, write_spec
from dslc_runtime.data import Input, Need, Request, Settings, load
from dslc_runtime.data.framing import COUNTED
from dslc_runtime.data.history import History
from dslc_runtime.data.request import DEFAULT_MISSING, TARGET
from dslc_runtime.data.tables.dates import possible_formats, read_times
from dslc_runtime.data.tables.guessing import refuse_total_row
from dslc_runtime.data.tables.numbers import AmbiguousError, unit_of
from dslc_runtime.data.tables.observed import has_value
from dslc_runtime.data.tables.series import read_series
from dslc_runtime.data.tables.table import Cells, Table
from dslc_runtime.data.tables.timeline import find_spacing
from dslc_runtime.errors import DslcError, listed
from dslc_runtime.problems import SpecError


@dataclass(frozen=True)
class SeriesColumns:
    target: str
    time: str
    group: str | None = None
    ahead: Sequence[str] = ()


@each_warning_once()
def write_forecaster(path: Path, named: SeriesColumns, horizon: int, out: Path) -> list[str]:
    """Write the spec, and return what was chosen and why."""
    refuse_existing(out)
    choices = Choices()
    with open_for(path, named.target, choices) as table:
        refuse_total_row(table)
        data = _reading(table, named, horizon, choices)
    history = _history({**data, "train": path})
    season, note = find_season(history)
    sizes = np.bincount(history.groups[~np.isnan(history.values[:, 0])])
    if sizes.max() <= horizon + 1:
        raise DslcError(
            f"{path}: the longest series has {sizes.max()} values, too few to learn {horizon} "
            "steps from; add rows, or lower --horizon"
        )
    spec = forecast_spec(
        path.stem, history, season, horizon, {"train": seen_from(out, path), **data}
    )
    write_spec(out, spec)
    length = spec["data"]["window"]["length"]
    return [
        f"target {data['columns'][TARGET]!r}: {np.count_nonzero(sizes):,} series",
        f"{data['time_column']!r}: {note}",
        *choices.notes,
        f"each forecast gives {horizon} steps from the last {length}, with an 80% interval",
    ]


def _reading(table: Table, named: SeriesColumns, horizon: int, choices: Choices) -> dict[str, Any]:
    """The keys of `data` that say how to read the table."""
    target, time = table.column(named.target), table.column(named.time)
    group = None if named.group is None else table.column(named.group)
    asked = [table.column(name) for name in named.ahead]
    roles = [target, time, *([group] if group else []), *dict.fromkeys(asked)]
    if twice := {cells.name for cells in roles if roles.count(cells) > 1}:
        raise DslcError(f"{listed(twice)} has two uses; give each option a column of its own")

    others = [cells for cells in table.columns if cells not in (target, time, group)]
    units = {cells.name: unit for cells in (target, *others) if (unit := unit_of(cells))}
    keys: dict[str, Any] = {
        "time_column": time.name,
        **({"group_column": group.name} if group else {}),
    }
    table.settings = replace(table.settings, units=units, **keys)
    learn_gaps(table, choices)
    _refuse_repeated_times(table, time)
    if date_format := _settled_date_format(table, time):
        choices.notes.append(f"{time.name!r}: read as {date_format}, which spaces the rows evenly")
        table.settings = replace(table.settings, date_format=date_format)
        keys["date_format"] = date_format
    known = _known_ahead(table, target, others, asked, horizon, choices)

    data: dict[str, Any] = {"columns": {TARGET: target.name, PAST: target.name}, **keys}
    if known:
        data["columns"][KNOWN] = known
    types = {name: kind for name, kind in choices.column_types.items() if name in known}
    units = {name: units[name] for name in (target.name, *known) if name in units.keys() - types}
    data |= {key: each for key, each in (("column_types", types), ("units", units)) if each}
    if table.settings.header is False:
        data["header"] = False
    if list(table.settings.missing) != list(DEFAULT_MISSING):
        data["missing"] = list(table.settings.missing)
    return data


def _refuse_repeated_times(table: Table, time: Cells) -> None:
    """As a run would, but with the option that mends it."""
    if table.settings.group_column is None and time.count_distinct() * 2 <= table.rows:
        raise DslcError(
            f"{table.title}: the times in {time.name!r} repeat; if it holds several series, name "
            "the column that tells them apart with --group"
        )


def _settled_date_format(table: Table, time: Cells) -> str | None:
    """01/02/2003 can be read in two ways, but the months of a series are even in only one."""
    try:
        read_times(time)
    except AmbiguousError as doubt:
        uneven = {}
        for each in possible_formats(time):
            with suppress(DslcError):
                series = read_series(table, table.settings, each)
                spacing = find_spacing(series, table.settings)
                if spacing.step and spacing.uneven is not None:
                    uneven[each] = spacing.uneven.mean()
        even = [each for each, share in uneven.items() if share == min(uneven.values())]
        if len(even) != 1:
            way_out = "or for --init, write the dates as in 2024-01-31"
            raise DslcError(f"{doubt}; {way_out}") from None
        return even[0]
    return None


def _known_ahead(
    table: Table,
    target: Cells,
    others: Sequence[Cells],
    asked: Sequence[Cells],
    horizon: int,
    choices: Choices,
) -> list[str]:
    """Those asked for, and those that go on for a horizon past the target in every series."""
    series = read_series(table, table.settings)
    order = series.order
    groups = np.zeros_like(order) if series.groups is None else series.groups[order]
    last = np.full(len(series.names), -1)
    np.maximum.at(last, groups, np.where(has_value(target)[order], np.arange(len(order)), -1))
    is_future = np.arange(len(order)) > last[groups]
    has_future = (np.bincount(groups[is_future], minlength=len(last)) >= horizon)[last >= 0].all()

    known, left_out = [], []
    for cells in others:
        if cells in asked or (has_future and (cells.coded()[1][order[is_future]] >= 0).any()):
            if _choose_known(cells, choices):
                known.append(cells.name)
        else:
            left_out.append(cells.name)
    if known:
        choices.notes.append(f"{listed(known)}: known ahead")
    if left_out:
        choices.notes.append(
            f"{listed(left_out)}: left out. To use what is known ahead, give it for {horizon} more "
            "rows of each series with the target empty, or name it with --ahead"
        )
    return known


def _choose_known(cells: Cells, choices: Choices) -> bool:
    """Whether the column is of use."""
    if cells.count_distinct() == 1:  # a mark on some rows, such as the holidays
        choices.column_types[cells.name] = "category"
    else:
        choose_type(cells, choices)
    return choices.column_types.get(cells.name) != "ignore"


def _history(data: dict[str, Any]) -> History:
    """A table that `--run` would refuse is refused now."""
    names = [name for name in data["columns"] if name != TARGET]
    inputs = [Input(name, ["batch", "steps", f"{name} features"], "float32") for name in names]
    # A window's length bounds the places that absent times get, and a season is sought across them.
    settings = Settings(**data, window={"length": 60, "pad": True}, target_transform="none")
    needs = {TARGET: Need("values", masks=[COUNTED])}
    try:
        history = load(Request(inputs, settings, needs)).splits["train"].history
    except SpecError as error:  # its places are in a spec that is not written yet
        raise DslcError("\n".join(problem.message for problem in error.problems)) from error
    assert history
    return history
