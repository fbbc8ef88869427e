"""Reading a table to predict on."""

from collections.abc import Sequence

import numpy as np

from dslc_runtime.data.expansion import Expansion
from dslc_runtime.data.framing import Framing
from dslc_runtime.data.history import History
from dslc_runtime.data.messages import warn
from dslc_runtime.data.preprocessing import PreparedInput, Preprocessing
from dslc_runtime.data.request import Settings, Source
from dslc_runtime.data.split import Scaling
from dslc_runtime.data.tables.features import Windowing
from dslc_runtime.data.tables.inputs import expansion_of
from dslc_runtime.data.tables.numbers import only_numbers, read_numbers
from dslc_runtime.data.tables.observed import encoded
from dslc_runtime.data.tables.plain import open_new_table, plain_input
from dslc_runtime.data.tables.series import Series, read_series
from dslc_runtime.data.tables.series_scaling import SeriesScaler, target_scaling
from dslc_runtime.data.tables.table import Table
from dslc_runtime.data.tables.timeline import ABSENT, Timeline, find_spacing
from dslc_runtime.data.tables.windows import SplitWindows, history_of, without_windows
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, listed


def read_new_table(
    source: Source,
    preprocessing: Preprocessing,
    inputs: Sequence[PreparedInput],
    keep: Sequence[str],
) -> tuple[
    dict[str, Array], dict[str, Array], dict[str, Expansion], Scaling | None, History | None
]:
    """The fields of `NewRows`."""
    with open_new_table(source, preprocessing, keep) as (table, labels):
        settings = table.settings
        found = windowing = by_series = history = None
        if framing := Framing.of(settings):
            series = read_series(table, settings, preprocessing.time_format)
            found = _windows(table, series, framing, preprocessing)
            timeline, values = found.timeline, _target_values(table, preprocessing)
            history = history_of(table, series, found, values)
            _warn_of_gaps_ahead(table, framing, inputs, values)
            scaler = SeriesScaler(timeline, np.ones(table.rows, bool))
            windowing = Windowing(scaler, fills_by_series=preprocessing.version > 1)
            last_rows = timeline.rows[found.starts + framing.length - 1]
            labels = {name: each[last_rows] for name, each in labels.items()}
            labels = _window_labels(table, settings, last_rows) | labels
            by_series = _target_scaling(table, preprocessing, scaler)
            by_series = by_series and by_series.of_rows(last_rows)

        arrays, expansions = {}, {}
        for each in inputs:
            name = each.declared.name
            if each.columns:
                arrays[name] = encoded(table, each, windowing)
                windows = found.framing.input_windows(name, found.starts) if found else None
                expansions[name] = expansion_of(each, arrays[name], windows)
            else:
                arrays[name] = plain_input(table, each, len(inputs), list(labels), preprocessing)
        return arrays, labels, expansions, by_series, history


def _windows(
    table: Table, series: Series, framing: Framing, preprocessing: Preprocessing
) -> SplitWindows:
    """Those that end at a row of the table, and have rows for all that they read ahead."""
    step, length = preprocessing.time_step, framing.length
    spacing = find_spacing(series, table.settings, step)
    spacing.warn(table, table.settings, counts_rows=step is None)
    timeline = Timeline.of(series, framing, spacing.absent if step else None)
    size = length + framing.horizon * bool(framing.ahead)
    starts = timeline.windows(size)
    starts = starts[timeline.rows[starts + length - 1] != ABSENT]
    starts = starts[~timeline.padding[starts + size - 1]]
    if len(starts) == 0 and framing.ahead:
        raise DslcError(f"{table.title}: {framing.needs_future([])}")
    if len(starts) == 0:
        raise DslcError(f"{table.title}: a prediction needs {length} rows of one series")
    if short := without_windows(timeline, starts):
        length = size - (length - 1) * framing.pad
        count = "1 group has" if len(short) == 1 else f"{len(short):,} groups have"
        warn(f"{table.title}: {count} under {length} rows, and no prediction: {listed(short)}")
    return SplitWindows(framing, timeline, starts, {}, spacing.step if step else None)


def _target_values(table: Table, preprocessing: Preprocessing) -> Array:
    """NaN where a row has none. A class is 0, since only its presence is of use."""
    target = preprocessing.target
    names = target.columns if target else ()
    values = np.full((table.rows, max(1, len(names))), np.nan)
    for place, name in enumerate(names):
        if table.matching(name) and preprocessing.target_kind == "values":
            values[:, place] = read_numbers(table.column(name))
        elif table.matching(name):
            values[table.column(name).coded()[1] >= 0, place] = 0
    return values


def _warn_of_gaps_ahead(
    table: Table, framing: Framing, inputs: Sequence[PreparedInput], targets: Array
) -> None:
    is_future = np.isnan(targets).all(1)
    ahead = (each for each in inputs if each.declared.name in framing.ahead)
    for column in (x for each in ahead for x in each.columns if x.kind == "number" and x.limits):
        cells = table.column(column.name)
        if (gaps := np.isnan(read_numbers(cells)) & is_future).any():
            warn(f"{cells.describe(gaps)} should be known ahead; a recent mean stands in for it")


def _target_scaling(
    table: Table, preprocessing: Preprocessing, scaler: SeriesScaler
) -> Scaling | None:
    target = preprocessing.target
    if target is None or not target.by_series:
        return None
    values = np.full((table.rows, len(target.columns)), np.nan)
    for place, (name, fitted) in enumerate(zip(target.columns, target.by_series, strict=True)):
        if unknown := scaler.unknown(fitted):
            if table.matching(name):
                values[:, place] = only_numbers(table.column(name))
            if unmeasured := sorted(set(unknown) - set(scaler.fit(values[:, place]))):
                raise DslcError(
                    f"{table.title}: training saw no {name!r} of the series {listed(unmeasured)}, "
                    "so a forecast has no scale; give some of its past values"
                )
    return target_scaling(target, values, scaler)


def _window_labels(table: Table, settings: Settings, last_rows: Array) -> dict[str, Array]:
    labels = {}
    for prefix, name in (("", settings.group_column), ("after_", settings.time_column)):
        if name:
            texts, codes = table.column(name).coded()
            labels[prefix + name] = np.array([*texts, ""])[codes[last_rows]]
    return labels if settings.time_column else {**labels, "after_row": last_rows + 1}
