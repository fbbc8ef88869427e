"""Opening a table to predict on, and reading it for a model that training gave no columns."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dslc_runtime.data.messages import reading
from dslc_runtime.data.preprocessing import PreparedInput, Preprocessing
from dslc_runtime.data.request import Settings, Source
from dslc_runtime.data.sources import is_path
from dslc_runtime.data.tables.guessing import refuse_total_row
from dslc_runtime.data.tables.numbers import only_numbers
from dslc_runtime.data.tables.table import Table, open_table
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

Arrays = dict[str, Array]


@contextmanager
def open_new_table(
    source: Source, preprocessing: Preprocessing, keep: Sequence[str], encoding: str | None = None
) -> Iterator[tuple[Table, Arrays]]:
    """The table, and its labels: those of the columns in `keep` that it has."""
    # Each file has a layout of its own, but a cell means what it meant in training. Columns that
    # had no names in training can only be found by their places.
    trained = preprocessing.table or Settings(encoding=encoding)
    header = False if trained.header is False else None
    settings = replace(trained, skip_rows=None, delimiter=None, header=header)
    with open_table(source, settings, preprocessing, new_rows=True) as table:
        refuse_total_row(table)
        labels = {name: table.column(name).as_written() for name in keep if table.matching(name)}
        yield table, labels


def read_plain_table(
    source: Source,
    preprocessing: Preprocessing,
    inputs: Sequence[PreparedInput],
    keep: Sequence[str],
) -> tuple[Arrays, Arrays]:
    """Each input's numbers, and the labels."""
    # Bare numbers need no library of encodings, which such a model's project does not require.
    encoding = "utf-8" if is_path(source) and _is_ascii(Path(source)) else None
    with open_new_table(source, preprocessing, keep, encoding) as (table, labels):
        read = partial(
            plain_input,
            table,
            input_count=len(inputs),
            kept=list(labels),
            preprocessing=preprocessing,
        )
        return {each.declared.name: read(each) for each in inputs}, labels


def _is_ascii(path: Path) -> bool:
    with reading(path), path.open("rb") as file:
        return all(map(bytes.isascii, file))


def plain_input(
    table: Table,
    prepared: PreparedInput,
    input_count: int,
    kept: Sequence[str],
    preprocessing: Preprocessing,
) -> Array:
    """A model that has seen no table takes all the columns, or the one named like the input."""
    declared = prepared.declared
    columns = table.columns if input_count == 1 else [table.column(declared.name)]
    sizes = [preprocessing.sizes.get(x, 0) if isinstance(x, str) else x for x in declared.shape[1:]]
    if input_count == 1 and math.prod(sizes) != len(columns):  # or else what is kept is an input
        ids = [table.column(name) for name in kept]
        columns = [cells for cells in columns if cells not in ids] or columns
    values = np.stack([only_numbers(cells) for cells in columns], 1)
    for cells, column in zip(columns, values.T, strict=True):
        if (gaps := np.isnan(column)).any() and not declared.any_values:
            raise DslcError(f"{cells.describe(gaps)} is a gap, and this model cannot fill gaps")
    return values
