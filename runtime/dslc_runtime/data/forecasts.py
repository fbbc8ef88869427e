"""Forecasts: a row for each series and each time after its last value."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dslc_runtime.data.framing import BOUNDS
from dslc_runtime.data.history import History
from dslc_runtime.data.messages import warn
from dslc_runtime.data.predictions import decode_predictions
from dslc_runtime.data.preprocessing import Preprocessing
from dslc_runtime.data.split import Split
from dslc_runtime.data.tables.calendar import spelled_like, times_after
from dslc_runtime.data.time_steps import usual_step
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, listed


def latest_windows(given: Split, preprocessing: Preprocessing) -> Split:
    """Of each series, the window that ends at its last value."""
    history = given.history
    if history is None:
        raise DslcError("a forecast starts from a table of the series so far, not from arrays")
    has_value = ~np.isnan(history.values).all(1)
    if not has_value.any():
        targets = preprocessing.target.columns if preprocessing.target else ()
        read = (column.name for each in preprocessing.inputs.values() for column in each.columns)
        if needed := set(read).intersection(targets):
            raise DslcError(f"{listed(sorted(needed))} has no values to forecast from")
        has_value = ~np.isnan(history.times)
    known = np.flatnonzero(has_value)
    origins = known[np.diff(history.groups[known], append=-1) != 0] + 1
    rows = np.flatnonzero(np.isin(history.origins, origins))

    def series_without(groups: Array, found: Array) -> list[str]:
        return [history.names[n] for n in np.setdiff1d(groups, history.groups[found - 1])]

    lacking = series_without(history.groups[origins - 1], history.origins[rows])
    if lacking and history.framing.ahead:
        raise DslcError(history.framing.needs_future(lacking))
    if len(rows) == 0:
        raise DslcError(f"a forecast needs {history.framing.length} rows up to the last value")
    if left_out := series_without(history.groups[history.origins - 1], history.origins[rows]):
        warn(f"{len(left_out):,} series have too few values, and no forecast: {listed(left_out)}")
    labels = {name: values[rows] for name, values in given.labels.items()}
    scaling = given.series_scaling and given.series_scaling.of_rows(rows)
    return replace(given, rows=rows, labels=labels, series_scaling=scaling)


def forecast_columns(
    outputs: Mapping[str, Array], latest: Split, preprocessing: Preprocessing
) -> dict[str, Array]:
    """The series and the time, the first output and its interval, and then any kept columns."""
    history, settings, target = latest.history, preprocessing.table, preprocessing.target
    assert history and settings
    origins, horizon = history.origins[latest.rows], history.framing.horizon
    first, *others = outputs
    ends = [""] if target is None or len(target.columns) < 2 else [f"_{x}" for x in target.columns]
    answers: dict[str, Array] = {}
    for name, output in {"prediction": first, **{x: x for x in BOUNDS if x in others}}.items():
        values = decode_predictions(outputs[output], preprocessing, latest.series_scaling)
        if values.size != len(origins) * horizon * len(ends):
            raise DslcError(
                f"output {output!r} is {list(outputs[output].shape)}, and so no forecast: that "
                f"has a value for each of {horizon} steps"
            )
        if values.dtype.kind == "f":
            values = values.astype(outputs[output].dtype)
        names = (name + end for end in ends)
        answers |= dict(zip(names, values.reshape(-1, len(ends)).T, strict=True))

    labels = {name: np.repeat(values, horizon) for name, values in latest.labels.items()}
    del labels[f"after_{settings.time_column or 'row'}"]
    keys = {name: labels.pop(name) for name in [settings.group_column] if name}
    if settings.time_column:
        keys[settings.time_column] = _future_times(history, origins)
    else:
        keys["step"] = np.tile(np.arange(1, horizon + 1), len(origins))

    def apart(columns: Mapping[str, Array]) -> dict[str, Array]:
        return {f"input_{name}" if name in answers else name: x for name, x in columns.items()}

    return apart(keys) | answers | apart({x: labels[x] for x in labels if x not in keys})


def _future_times(history: History, origins: Array) -> Array:
    """The table's own where it has rows for them, and otherwise by its step."""
    horizon, are_days = history.framing.horizon, history.date_format is not None
    step = history.step
    if step is None:
        present = np.flatnonzero(~np.isnan(history.times))
        pairs = np.flatnonzero(np.diff(history.groups[present]) == 0)
        times = history.times[present]
        if not (step := usual_step(times[pairs], times[pairs + 1], are_days)):
            raise DslcError("these times show no step, so those of a forecast are unknown")
        warn("the times are unevenly spaced, so a forecast's go by their usual step")

    texts: list[str] = []
    for start, origin in zip(history.first_places(origins - 1), origins, strict=True):
        places = np.arange(origin, min(origin + horizon, len(history.times)))
        own = history.written_times[places[history.groups[places] == history.groups[start]]]
        if np.count_nonzero(own) == horizon:
            texts += own.tolist()
            continue
        past, sample = history.times[start:origin], history.written_times[origin - 1]
        future = times_after(past[~np.isnan(past)], step, horizon, are_days)
        texts += [spelled_like(sample, time, history.date_format) for time in future.tolist()]
    return np.array(texts)
