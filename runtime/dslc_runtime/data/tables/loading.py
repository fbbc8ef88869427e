"""A dataset from tables."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dslc_runtime.data.cutting import cut
from dslc_runtime.data.dataset import Dataset, seen_dtype
from dslc_runtime.data.messages import warn
from dslc_runtime.data.preprocessing import Preprocessing
from dslc_runtime.data.request import CLASSES, TARGET, Request, Source
from dslc_runtime.data.sources import is_path
from dslc_runtime.data.split import Entry, Split
from dslc_runtime.data.tables.guessing import refuse_total_row
from dslc_runtime.data.tables.inputs import encode_input, fit_inputs, shape_input
from dslc_runtime.data.tables.roles import Roles, assign_roles
from dslc_runtime.data.tables.series import Series, read_series, read_times
from dslc_runtime.data.tables.table import Table, open_table
from dslc_runtime.data.tables.targets import describe_target, read_entry
from dslc_runtime.data.target import Target
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError
from dslc_runtime.problems import SpecError, within


@dataclass(frozen=True)
class _Rows:
    """A table's targets and masks, and which rows have all of them."""

    title: str
    needs: Mapping[str, Array]
    complete: Array
    series: Series


def load_tables(
    request: Request, sources: Mapping[str, Source], root: Path, fitted: Preprocessing | None
) -> Dataset:
    settings = request.settings
    located = {name: root / each if is_path(each) else each for name, each in sources.items()}
    with within("data", "train"), open_table(located.pop("train"), settings) as table:
        refuse_total_row(table)
        roles = assign_roles(table, request)
        target = fitted.target if fitted else _describe_target(table, request, roles)
        time_format = _time_format(table, request)
        rows = _read_rows(table, request, roles, target, time_format)
        parts = _cut(request, rows)
        if fitted is None:
            inputs, matrices = fit_inputs(table, request, _typed(roles, target), parts["train"])
            if target:
                target = target.fitted_to(rows.needs[TARGET], parts["train"], by_column=True)
            reading = replace(settings, train=None, validation=None, test=None, root=".")
            fitted = Preprocessing(inputs, {}, target, table=reading, time_format=time_format)
        else:
            matrices = {name: encode_input(table, each) for name, each in fitted.inputs.items()}

    sizes = {CLASSES: target.count} if target and target.kind == "classes" else {}
    splits = _splits(request, fitted, sizes, matrices, rows, parts)
    for name, source in located.items():
        with within("data", name), open_table(source, settings) as table:
            refuse_total_row(table)
            rows = _read_rows(table, request, roles, target, time_format)
            matrices = {key: encode_input(table, each) for key, each in fitted.inputs.items()}
        splits |= _splits(
            request, fitted, sizes, matrices, rows, {name: np.flatnonzero(rows.complete)}
        )
    return Dataset(request, splits, replace(fitted, sizes=sizes))


def _describe_target(table: Table, request: Request, roles: Roles) -> Target | None:
    return describe_target(table, request, roles) if TARGET in request.needs else None


def _time_format(table: Table, request: Request) -> str | None:
    name = request.settings.time_column
    with within("data", "time_column"):
        return read_times(table.column(name))[1] if name else None


def _typed(roles: Roles, target: Target | None) -> Roles:
    """In a window the target is an input too, and its type is known."""
    if target is None:
        return roles
    kind = "category" if target.names else "number"
    return replace(roles, types={**dict.fromkeys(target.columns, kind), **roles.types})


def _read_rows(
    table: Table, request: Request, roles: Roles, target: Target | None, time_format: str | None
) -> _Rows:
    needs = {
        name: read_entry(table, roles.columns[name], need, target if name == TARGET else None)
        for name, need in request.needs.items()
    }
    complete = np.ones(table.rows, bool)
    for values in needs.values():
        complete &= ~np.isnan(values).any(1)
    if not complete.any():
        raise DslcError(f"{table.title}: no row has a target")
    if left_out := int((~complete).sum()):
        first = table.place(int(complete.argmin()))
        count = "1 row has" if left_out == 1 else f"{left_out} rows have"
        warn(f"{count} no target, and will be left out; the first is at {first}")
    return _Rows(table.title, needs, complete, read_series(table, request.settings, time_format))


def _cut(request: Request, rows: _Rows) -> dict[str, Array]:
    kept, series = np.flatnonzero(rows.complete), rows.series
    labels = rows.needs.get(TARGET)
    classes = None
    if labels is not None and labels.shape[1] == 1 and request.needs[TARGET].kind != "values":
        classes = labels[kept, 0].round()
    return cut(
        kept,
        request.settings,
        classes=classes,
        groups=None if series.groups is None else series.groups[kept],
        times=None if series.times is None else series.times[kept],
    )


def _splits(
    request: Request,
    fitted: Preprocessing,
    sizes: dict[str, int],
    matrices: Mapping[str, Array],
    rows: _Rows,
    parts: Mapping[str, Array],
) -> dict[str, Split]:
    """The splits that one table gives. They share its arrays."""
    needs = {}
    for name, own in rows.needs.items():
        values = np.nan_to_num(own)  # no split has the rows with gaps
        if name == TARGET and fitted.target:
            values = fitted.target.transformed(values, request.dtype, rows.title)
        need = request.needs[name]
        is_one_value = values.shape[1] == 1 and need.kind in ("classes", "mask")
        needs[name] = (values[:, 0] if is_one_value else values).astype(
            seen_dtype(need, request.dtype)
        )

    series = rows.series
    if window := request.settings.window:
        length, horizon = window["length"], window.get("horizon", 1)
        starts, parts = _windows(rows, parts, length, horizon)
        matrices = {name: series.gather(each, starts, length) for name, each in matrices.items()}
        needs = {
            name: series.gather(each, starts + length, horizon) for name, each in needs.items()
        }
    elif (times := series.times) is not None:
        parts = {name: part[np.argsort(times[part], kind="stable")] for name, part in parts.items()}

    entries = {name: Entry(values, values.dtype) for name, values in needs.items()}
    for index, (name, prepared) in enumerate(fitted.inputs.items()):
        with within("inputs", index, "shape"):
            values = shape_input(matrices[name], prepared, sizes)
        entries[name] = Entry(values, np.dtype(prepared.declared.dtype), True, fitted.scaling(name))
    return {name: Split(entries, part) for name, part in parts.items()}


def _windows(
    rows: _Rows, parts: Mapping[str, Array], length: int, horizon: int
) -> tuple[Array, dict[str, Array]]:
    """Where all windows start, and which of them each split has: those whose targets it holds."""
    starts = rows.series.windows(length + horizon)
    chosen = {}
    for name, part in parts.items():
        is_member = np.zeros(len(rows.complete), bool)
        is_member[part] = True
        members = np.concatenate([[0], np.cumsum(is_member[rows.series.order])])
        inside = members[starts + length + horizon] - members[starts + length] == horizon
        chosen[name] = np.flatnonzero(inside)
        if not inside.any():
            raise SpecError.at(
                ("data", "window"),
                f"{rows.title}: `{name}` has too few rows for one window of {length} and its "
                f"{horizon} targets; add rows, or shorten the window",
            )
    return starts, chosen
