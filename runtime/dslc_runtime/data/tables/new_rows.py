"""Reading a table to predict on."""

from collections.abc import Sequence

import numpy as np

from dslc_runtime.data.expansion import Expansion, Windows
from dslc_runtime.data.messages import warn
from dslc_runtime.data.preprocessing import PreparedInput, Preprocessing
from dslc_runtime.data.request import Settings, Source
from dslc_runtime.data.split import Scaling
from dslc_runtime.data.tables.features import Windowing
from dslc_runtime.data.tables.inputs import encode_input, expansion_of
from dslc_runtime.data.tables.numbers import only_numbers
from dslc_runtime.data.tables.plain import open_new_table, plain_input
from dslc_runtime.data.tables.series import read_series
from dslc_runtime.data.tables.series_scaling import SeriesScaler, target_scaling
from dslc_runtime.data.tables.table import Table
from dslc_runtime.data.tables.timeline import ABSENT, Timeline, find_spacing
from dslc_runtime.data.tables.windows import without_windows
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, listed


def read_new_table(
    source: Source,
    preprocessing: Preprocessing,
    inputs: Sequence[PreparedInput],
    keep: Sequence[str],
) -> tuple[dict[str, Array], dict[str, Array], dict[str, Expansion], Scaling | None]:
    """The fields of `NewRows`."""
    with open_new_table(source, preprocessing, keep) as (table, labels):
        settings = table.settings
        windows = windowing = by_series = None
        if settings.window:
            timeline = _timeline(table, settings, preprocessing)
            windows = _windows(table, timeline)
            scaler = SeriesScaler(timeline, np.ones(table.rows, bool))
            windowing = Windowing(scaler, fills_by_series=preprocessing.version > 1)
            last_rows = timeline.rows[windows.starts + windows.length - 1]
            labels = {name: each[last_rows] for name, each in labels.items()}
            labels = _window_labels(table, settings, last_rows) | labels
            by_series = _target_scaling(table, preprocessing, scaler)
            by_series = by_series and by_series.of_rows(last_rows)

        arrays, expansions = {}, {}
        for each in inputs:
            name = each.declared.name
            if each.columns:
                arrays[name] = encode_input(table, each, windowing)
                expansions[name] = expansion_of(each, arrays[name], windows)
            else:
                arrays[name] = plain_input(table, each, len(inputs), list(labels), preprocessing)
        return arrays, labels, expansions, by_series


def _timeline(table: Table, settings: Settings, preprocessing: Preprocessing) -> Timeline:
    assert settings.window
    series = read_series(table, settings, preprocessing.time_format)
    spacing = find_spacing(series, settings, preprocessing.time_step)
    spacing.warn(table, settings, counts_rows=preprocessing.time_step is None)
    absent = spacing.absent if preprocessing.time_step else None
    return Timeline.of(series, settings.window["length"], absent)


def _windows(table: Table, timeline: Timeline) -> Windows:
    """Those that end at a row of the table."""
    length = timeline.length
    starts = timeline.windows(length)
    starts = starts[timeline.rows[starts + length - 1] != ABSENT]
    if len(starts) == 0:
        raise DslcError(f"{table.title}: a prediction needs {length} rows of one series")
    if short := without_windows(timeline, starts):
        count = "1 group has" if len(short) == 1 else f"{len(short):,} groups have"
        warn(f"{table.title}: {count} under {length} rows, and no prediction: {listed(short)}")
    return Windows(starts, length)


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
