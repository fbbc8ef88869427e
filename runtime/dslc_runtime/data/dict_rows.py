"""Rows that a program hands over as dicts, and telling them from a dict of sources."""

import os
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from dslc_runtime.data.preprocessing import Preprocessing
from dslc_runtime.data.request import Source
from dslc_runtime.data.spelling import folded
from dslc_runtime.errors import DslcError

_USUAL_CELLS = {str, float, int, bool, type(None)}


@dataclass(frozen=True)
class DictRows:
    """A table, by column. `lacking` has the first row whose dict had no such key."""

    columns: Mapping[Any, Sequence[Any]]
    count: int
    lacking: Mapping[Any, int]

    def __len__(self) -> int:
        return self.count


def sources_of(inputs: Any, preprocessing: Preprocessing) -> dict[str | None, Source]:
    """What `read_inputs` takes, from what a program gives."""
    if _is_row_of_a_frame(inputs, preprocessing):
        return {None: _of_dict(inputs.to_dict())}
    if isinstance(inputs, Mapping):
        return {None: _of_dict(inputs)} if _holds_columns(inputs, preprocessing) else dict(inputs)
    if isinstance(inputs, list | tuple) and inputs and isinstance(inputs[0], Mapping):
        return {None: _of_dicts(inputs)}
    return {None: inputs}


def _holds_columns(given: Mapping[Any, Any], preprocessing: Preprocessing) -> bool:
    """A column may be named like an input. Then a single value is a cell, unless it is a file."""
    if preprocessing.table is None or not given:
        return False
    are_inputs = given.keys() <= preprocessing.inputs.keys()
    are_cells = _are_cells(given)
    if are_cells and not are_inputs and not _names_a_file(given, preprocessing):
        return True
    columns = _column_names(preprocessing)
    are_columns = [folded(str(key)) in columns for key in given]
    if not are_inputs:
        return any(are_columns)
    return are_cells and all(are_columns) and not _names_a_file(given, preprocessing)


def _is_row_of_a_frame(given: Any, preprocessing: Preprocessing) -> bool:
    """A pandas Series may be a column too."""
    if not (hasattr(given, "iloc") and given.ndim == 1):
        return False
    names = {folded(key) for key in given.index if isinstance(key, str)}
    return not names.isdisjoint(_column_names(preprocessing))


def _column_names(preprocessing: Preprocessing) -> set[str]:
    return {folded(x.name) for each in preprocessing.inputs.values() for x in each.columns}


def _are_cells(given: Mapping[Any, Any]) -> bool:
    values = given.values()
    return _USUAL_CELLS.issuperset(map(type, values)) or all(map(_is_cell, values))


def _is_cell(value: Any) -> bool:
    is_sized = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    return isinstance(value, str | bytes) or not is_sized


def _names_a_file(given: Mapping[Any, Any], preprocessing: Preprocessing) -> bool:
    return any(_is_file(given[name]) for name in preprocessing.inputs if name in given)


def _is_file(value: Any) -> bool:
    is_text = isinstance(value, str)
    return isinstance(value, os.PathLike) or (is_text and "." in value and os.path.isfile(value))


def _of_dict(given: Mapping[Any, Any]) -> DictRows:
    """One row, or a list for each column. Among lists, a single value stands in every row."""
    if _are_cells(given):
        return DictRows({key: [value] for key, value in given.items()}, 1, {})
    for key, value in given.items():
        if isinstance(value, Mapping | Set):
            raise DslcError(f"{key!r} holds a {type(value).__name__}; give a value or a list")
    counts = {key: len(value) for key, value in given.items() if not _is_cell(value)}
    if len(set(counts.values())) > 1:
        raise DslcError(f"the columns must have the same number of rows, and have {counts}")
    count = max(counts.values())
    columns = {key: value if key in counts else [value] * count for key, value in given.items()}
    return DictRows(columns, count, {})


def _of_dicts(rows: Sequence[Any]) -> DictRows:
    for place, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise DslcError(f"row {place + 1} is of type {type(row).__name__}, and not a dict")
    keys = dict.fromkeys(key for row in rows for key in row)
    lacking: dict[Any, int] = {}
    for place, row in enumerate(rows):
        if len(row) < len(keys):
            lacking = dict.fromkeys(keys.keys() - row.keys(), place) | lacking
    return DictRows({key: [row.get(key) for row in rows] for key in keys}, len(rows), lacking)
