"""A dataset from tables."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dslc_runtime.data.cutting import cut
from dslc_runtime.data.dataset import Dataset, seen_dtype
from dslc_runtime.data.expansion import Expansion, Windows
from dslc_runtime.data.framing import COUNTED, Framing, is_observed_mask
from dslc_runtime.data.history import History
from dslc_runtime.data.masks import counted_values
from dslc_runtime.data.messages import warn
from dslc_runtime.data.preprocessing import PreparedInput, Preprocessing
from dslc_runtime.data.request import CLASSES, TARGET, Request, Source
from dslc_runtime.data.sources import is_path
from dslc_runtime.data.split import Entry, Split
from dslc_runtime.data.tables.dates import read_times
from dslc_runtime.data.tables.features import Windowing
from dslc_runtime.data.tables.guessing import refuse_total_row
from dslc_runtime.data.tables.inputs import fit_inputs, input_entry, is_measured
from dslc_runtime.data.tables.numbers import read_numbers
from dslc_runtime.data.tables.observed import encoded, observed_input
from dslc_runtime.data.tables.roles import Roles, assign_roles
from dslc_runtime.data.tables.series import Series, read_series
from dslc_runtime.data.tables.series_scaling import SeriesScaler, target_scaling, with_own_scales
from dslc_runtime.data.tables.table import Table, open_table
from dslc_runtime.data.tables.targets import describe_target, read_entry
from dslc_runtime.data.tables.windows import SplitWindows, ends_as_times, history_of, split_windows
from dslc_runtime.data.target import Target
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, listed
from dslc_runtime.problems import SpecError, within


@dataclass(frozen=True)
class _Rows:
    """A table's targets and masks, and which of its rows each split has."""

    title: str
    needs: Mapping[str, Array]  # with NaN for a gap
    counted_target: Array | None  # with NaN wherever it is masked, too
    series: Series
    parts: Mapping[str, Array]
    windows: SplitWindows | None = None
    windowing: Windowing | None = None
    history: History | None = None


def load_tables(
    request: Request, sources: Mapping[str, Source], root: Path, fitted: Preprocessing | None
) -> Dataset:
    framing = Framing.of(request.settings)
    if framing and (problems := list(framing.problems(request))):
        raise SpecError(problems)
    if not (framing and framing.pad):
        return _load(request, sources, root, fitted)
    # No column holds this mask: each split makes its own.
    needs = {name: replace(x, masks=()) for name, x in request.needs.items() if name != COUNTED}
    return replace(_load(replace(request, needs=needs), sources, root, fitted), request=request)


def _load(
    request: Request, sources: Mapping[str, Source], root: Path, fitted: Preprocessing | None
) -> Dataset:
    settings = request.settings
    located = {name: root / each if is_path(each) else each for name, each in sources.items()}
    with within("data", "train"), open_table(located.pop("train"), settings, fitted) as table:
        refuse_total_row(table)
        roles = assign_roles(table, request)
        target = fitted.target if fitted else _describe_target(table, request, roles)
        time_format = _time_format(table, request, fitted)
        rows = _read_rows(table, "train", request, roles, target, time_format)
        rows = _with_windows(table, request, rows, fitted)
        if fitted is None:
            fitted, matrices = _fit(table, request, _typed(roles, target), rows, target)
            fitted = replace(fitted, time_format=time_format)
        else:
            matrices = _encoded(table, fitted, rows)
    if constant := [x.name for each in fitted.inputs.values() for x in each.columns if x.constant]:
        warn(
            f"{rows.title}: what was constant when the model was first trained has no effect on "
            f"its predictions: {listed(constant)}"
        )

    sizes = {CLASSES: target.count} if target and target.kind == "classes" else {}
    splits = _splits(request, fitted, sizes, matrices, rows)
    for name, source in located.items():
        with within("data", name), open_table(source, settings, fitted) as table:
            refuse_total_row(table)
            rows = _read_rows(table, name, request, roles, target, time_format)
            rows = _with_windows(table, request, rows, fitted)
            matrices = _encoded(table, fitted, rows)
        splits |= _splits(request, fitted, sizes, matrices, rows)
    return Dataset(request, splits, replace(fitted, sizes=sizes))


def _fit(
    table: Table, request: Request, roles: Roles, rows: _Rows, target: Target | None
) -> tuple[Preprocessing, dict[str, Array]]:
    train, windowing = rows.parts["train"], rows.windowing
    if windowing:
        windowing = replace(windowing, scales_by_series=_scales_by_series(request, target))
    inputs, matrices = _fit_inputs(table, request, roles, train, windowing)
    reading = replace(table.found_settings, train=None, validation=None, test=None, root=".")
    step = rows.windows.step if rows.windows else None
    fitted = Preprocessing(inputs, table=reading, time_step=step, table_width=len(table.columns))
    if target and (values := rows.counted_target) is not None:
        if windowing and windowing.scales_by_series is not False:
            # Inputs that have lost their series' levels could not predict them.
            always = bool(windowing.scales_by_series) or fitted.scales_by_series
            target = with_own_scales(target, values, windowing.scaler, always)
            if scaling := target_scaling(target, values, windowing.scaler):
                values = (values - scaling.mean) * scaling.scale
        counted = ~np.isnan(values) if request.needs[TARGET].masks else None
        target = target.fitted_to(values, train, True, counted)
    return replace(fitted, target=target), matrices


def _fit_inputs(
    table: Table, request: Request, roles: Roles, train: Array, windowing: Windowing | None
) -> tuple[dict[str, PreparedInput], dict[str, Array]]:
    read = [each for each in request.inputs if not is_observed_mask(each.name, request.settings)]
    inputs, matrices = fit_inputs(table, replace(request, inputs=read), roles, train, windowing)
    for index, each in enumerate(request.inputs):
        if each not in read:
            inputs[each.name] = observed_input(each, roles.columns[each.name], index)
            matrices[each.name] = encoded(table, inputs[each.name], windowing)
    return {each.name: inputs[each.name] for each in request.inputs}, matrices


def _scales_by_series(request: Request, target: Target | None) -> bool | None:
    """A class may depend on a series' level, and a spec that sets its own scales keeps them."""
    if request.settings.scale_by_group is not None:
        return request.settings.scale_by_group
    is_forecast = target and target.transform != "none" and all(map(is_measured, request.inputs))
    return None if is_forecast and request.settings.group_column else False


def _encoded(table: Table, fitted: Preprocessing, rows: _Rows) -> dict[str, Array]:
    return {name: encoded(table, each, rows.windowing) for name, each in fitted.inputs.items()}


def _describe_target(table: Table, request: Request, roles: Roles) -> Target | None:
    return describe_target(table, request, roles) if TARGET in request.needs else None


def _time_format(table: Table, request: Request, fitted: Preprocessing | None) -> str | None:
    name, usual = request.settings.time_column, fitted.time_format if fitted else None
    with within("data", "time_column"):
        return read_times(table.column(name), usual)[1] if name else None


def _typed(roles: Roles, target: Target | None) -> Roles:
    """In a window the target is an input too, and its type is known."""
    if target is None:
        return roles
    kind = "category" if target.names else "number"
    return replace(roles, types={**dict.fromkeys(target.columns, kind), **roles.types})


def _read_rows(
    table: Table,
    split: str,
    request: Request,
    roles: Roles,
    target: Target | None,
    time_format: str | None,
) -> _Rows:
    needs = {
        name: read_entry(table, roles.columns[name], need, target if name == TARGET else None)
        for name, need in request.needs.items()
    }
    masks = needs | _masks_among_inputs(table, request, roles)
    complete, counted_target = np.ones(table.rows, bool), needs.get(TARGET)
    for name, values in needs.items():
        gaps = np.isnan(values)
        if (counted := counted_values(request.needs[name], values.shape, masks)) is not None:
            gaps &= counted
            counted_target = np.where(counted, values, np.nan) if name == TARGET else counted_target
        complete &= ~gaps.any(1)
    if not complete.any():
        raise DslcError(f"{table.title}: no row has a target")
    framing = Framing.of(request.settings)
    expects_gaps = framing and (framing.pad or framing.ahead)
    if (left_out := int((~complete).sum())) and not expects_gaps:
        first = table.place(int(complete.argmin()))
        count = "1 row has" if left_out == 1 else f"{left_out} rows have"
        warn(f"{count} no target, and will be left out; the first is at {first}")
    series, kept = read_series(table, request.settings, time_format), np.flatnonzero(complete)
    parts = _cut(request, kept, needs.get(TARGET), series) if split == "train" else {split: kept}
    return _Rows(table.title, needs, counted_target, series, parts)


def _masks_among_inputs(table: Table, request: Request, roles: Roles) -> dict[str, Array]:
    wanted = {mask for need in request.needs.values() for mask in need.masks}
    return {
        each.name: np.stack([read_numbers(table.column(x)) for x in roles.columns[each.name]], 1)
        for each in request.inputs
        if each.name in wanted and (each.normalize == "none" or not each.holds_floats)
    }


def _cut(request: Request, kept: Array, labels: Array | None, series: Series) -> dict[str, Array]:
    if (framing := Framing.of(request.settings)) and framing.hold_out_ends:
        return cut(kept, request.settings, times=ends_as_times(series, kept, framing.horizon))
    classes = None
    if labels is not None and labels.shape[1] == 1 and request.needs[TARGET].kind != "values":
        classes = np.nan_to_num(labels[kept, 0]).round()
    return cut(
        kept,
        request.settings,
        classes=classes,
        groups=None if series.groups is None else series.groups[kept],
        times=None if series.times is None else series.times[kept],
    )


def _with_windows(
    table: Table, request: Request, rows: _Rows, fitted: Preprocessing | None
) -> _Rows:
    if not (framing := Framing.of(request.settings)):
        return rows
    windows = split_windows(table, framing, rows.series, rows.parts, fitted)
    measured = windows.timeline.first_window()
    measured[rows.parts.get("train", [])] = True
    scaler = SeriesScaler(windows.timeline, measured)
    windowing = Windowing(scaler, fills_by_series=fitted is None or fitted.version > 1)
    values = rows.counted_target
    history = None if values is None else history_of(table, rows.series, windows, values)
    return replace(rows, windows=windows, windowing=windowing, history=history)


def _splits(
    request: Request,
    fitted: Preprocessing,
    sizes: dict[str, int],
    matrices: Mapping[str, Array],
    rows: _Rows,
) -> dict[str, Split]:
    """The splits that one table gives. They share its arrays."""
    by_series = None
    if fitted.target and rows.windowing and rows.counted_target is not None:
        by_series = target_scaling(fitted.target, rows.counted_target, rows.windowing.scaler)
    entries = {}
    for name, own in rows.needs.items():
        values = np.nan_to_num(own)  # no loss counts the gaps
        if name == TARGET and fitted.target:
            values = fitted.target.transformed(values, request.dtype, rows.title, by_series)
        need = request.needs[name]
        is_one_value = values.shape[1] == 1 and need.kind in ("classes", "weights", "mask")
        values = (values[:, 0] if is_one_value else values).astype(seen_dtype(need, request.dtype))
        entries[name] = _need_entry(values, rows.windows)

    parts = rows.parts
    if found := rows.windows:
        parts = found.parts
        rows_of_series = found.timeline.carried(np.arange(len(rows.series.order)))[found.starts]
        by_series = by_series and by_series.of_rows(rows_of_series)
    elif (times := rows.series.times) is not None:
        parts = {name: part[np.argsort(times[part], kind="stable")] for name, part in parts.items()}
    for index, (name, prepared) in enumerate(fitted.inputs.items()):
        with within("inputs", index, "shape"):
            windows = found.framing.input_windows(name, found.starts) if found else None
            entries[name] = input_entry(prepared, matrices[name], windows, sizes)
    return {
        name: Split(entries | _counted(rows, name), part, {}, by_series, rows.history)
        for name, part in parts.items()
    }


def _counted(rows: _Rows, split: str) -> dict[str, Entry]:
    """A padded window's targets count if they are the split's own."""
    if not (rows.windows and rows.windows.framing.pad):
        return {}
    is_own = np.isin(np.arange(len(rows.series.order)), rows.parts[split])
    return {COUNTED: _need_entry(is_own, rows.windows)}


def _need_entry(values: Array, found: SplitWindows | None) -> Entry:
    if found is None:
        return Entry(values, values.dtype)
    horizon = found.framing.horizon
    windows = Windows(found.starts + found.timeline.length, horizon)
    expansion = Expansion((horizon, *values.shape[1:]), values.dtype, windows)
    return Entry(found.timeline.arranged(values, 0), values.dtype, expansion=expansion)
