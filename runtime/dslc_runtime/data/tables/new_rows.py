"""Reading a table to predict on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dslc_runtime.data.messages import warn
from dslc_runtime.data.preprocessing import PreparedInput, Preprocessing
from dslc_runtime.data.request import Settings, Source
from dslc_runtime.data.tables.guessing import refuse_total_row
from dslc_runtime.data.tables.inputs import encode_input
from dslc_runtime.data.tables.numbers import only_numbers
from dslc_runtime.data.tables.series import read_series
from dslc_runtime.data.tables.table import Table, open_table
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError


def read_new_table(
    source: Source, preprocessing: Preprocessing, inputs: Sequence[PreparedInput]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The inputs' arrays, and the labels of their rows."""
    # Each file has a layout of its own, but a cell means what it meant in training. Columns that
    # had no names in training can only be found by their places.
    trained = preprocessing.table or Settings()
    header = False if trained.header is False else None
    settings = replace(trained, skip_rows=None, delimiter=None, header=header)
    with open_table(source, settings) as table:
        refuse_total_row(table)
        arrays = {
            each.declared.name: (
                encode_input(table, each) if each.columns else _plain(table, each, len(inputs))
            )
            for each in inputs
        }
        if not settings.window:
            return arrays, {}
        length = settings.window["length"]
        series = read_series(table, settings, preprocessing.time_format)
        starts = series.windows(length)
        if len(starts) == 0:
            raise DslcError(f"{table.title}: a prediction needs {length} rows of one series")
        last_rows = series.order[starts + length - 1]
        if series.groups is not None and (
            short := set(series.groups) - set(series.groups[last_rows])
        ):
            warn(f"{table.title}: {len(short)} groups have under {length} rows, and no prediction")
        windows = {name: series.gather(values, starts, length) for name, values in arrays.items()}
        return windows, _labels(table, settings, last_rows)


def _labels(table: Table, settings: Settings, last_rows: Array) -> dict[str, Array]:
    labels = {}
    for prefix, name in (("", settings.group_column), ("after_", settings.time_column)):
        if name:
            texts, codes = table.column(name).coded()
            labels[prefix + name] = np.array([*texts, ""])[codes[last_rows]]
    return labels if settings.time_column else {**labels, "after_row": last_rows + 1}


def _plain(table: Table, prepared: PreparedInput, input_count: int) -> Array:
    """A model that has seen no table takes all the columns, or the one named like the input."""
    name = prepared.declared.name
    columns = table.columns if input_count == 1 else [table.column(name)]
    values = np.stack([only_numbers(cells) for cells in columns], 1)
    for cells, column in zip(columns, values.T, strict=True):
        if (gaps := np.isnan(column)).any() and not prepared.declared.any_values:
            raise DslcError(f"{cells.describe(gaps)} is a gap, and this model cannot fill gaps")
    return values
