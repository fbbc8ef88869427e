"""The input that tells a padded window's values from its padding and its gaps."""

from collections.abc import Sequence

import numpy as np

from dslc_runtime.data.column import Column
from dslc_runtime.data.framing import OBSERVED, is_observed_mask
from dslc_runtime.data.preprocessing import PreparedInput
from dslc_runtime.data.request import Input
from dslc_runtime.data.tables.features import Windowing
from dslc_runtime.data.tables.inputs import encode_input
from dslc_runtime.data.tables.numbers import read_numbers
from dslc_runtime.data.tables.table import Cells, Table
from dslc_runtime.engine import Array
from dslc_runtime.problems import SpecError


def observed_input(declared: Input, columns: Sequence[str], index: int) -> PreparedInput:
    if declared.normalize not in (None, "none") or declared.vocabulary:
        key = "vocabulary" if declared.vocabulary else "normalize"
        raise SpecError.at(("inputs", index, key), f"{OBSERVED!r} is 0 or 1 as it is; remove this")
    return PreparedInput(declared, declared.dtype, columns=[Column(x, OBSERVED) for x in columns])


def encoded(table: Table, prepared: PreparedInput, windowing: Windowing | None) -> Array:
    """What any input stores of a table."""
    if not (windowing and is_observed_mask(prepared.declared.name, table.settings)):
        return encode_input(table, prepared, windowing)
    flags = np.stack([has_value(table.column(each.name)) for each in prepared.columns], 1)
    return windowing.scaler.timeline.arranged(flags, 0).astype(prepared.dtype)


def has_value(cells: Cells) -> Array:
    return np.asarray(~np.isnan(read_numbers(cells)))
