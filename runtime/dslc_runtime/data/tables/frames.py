"""Tables that Python holds: data frames, and columns of any values."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, partial
from typing import Any

import numpy as np

from dslc_runtime.data.dict_rows import DictRows
from dslc_runtime.data.messages import warn
from dslc_runtime.data.request import Source
from dslc_runtime.data.tables.store import Store
from dslc_runtime.engine import Array

Values = Array | Sequence[Any]

_ROWS_AT_ONCE = 1 << 14
_NUMBER_TYPES = (float, int, Decimal, np.floating, np.integer)
_GAP_TYPES = ("NoneType", "NAType", "NaTType")  # by name, so that pandas need not be there


@dataclass(frozen=True)
class ValueColumn:
    load: Callable[[], Values]

    def texts(self) -> Iterator[list[str]]:
        values = self.load()
        for start in range(0, len(values), _ROWS_AT_ONCE):
            yield [
                each if type(each) is str else text_of(each)
                for each in _objects(values[start : start + _ROWS_AT_ONCE])
            ]

    def numbers(self) -> Array | None:
        values = self.load()
        if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
            return values if values.dtype.kind == "f" else values.astype(np.float64)
        cells = _objects(values)
        if not any(map(_is_number_type, set(map(type, cells)))):
            return None
        return np.fromiter(map(_number_of, cells), np.float64, len(cells))

    def holds_bools(self) -> bool:
        kinds = {x for x in set(map(type, _objects(self.load()))) if x.__name__ not in _GAP_TYPES}
        return bool(kinds) and kinds <= {bool, np.bool_}


def store_frame(frame: Source) -> Store | None:
    """None for a kind of frame that does not hand out its columns as pandas or Polars do."""
    if isinstance(frame, DictRows):
        loads = (cache(partial(_values_by_key, frame, key)) for key in frame.columns)
        return Store(list(map(str, frame.columns)), list(map(ValueColumn, loads)), frame.count)
    if hasattr(frame, "get_columns"):
        series = frame.get_columns()
    elif hasattr(frame, "items"):
        series = [each for _, each in frame.items()]
    else:
        return None
    columns = [ValueColumn(partial(_values_of, each)) for each in series]
    return Store([str(name) for name in frame.columns], columns, len(frame))


def text_of(value: Any) -> str:
    """As a file would spell it."""
    if type(value).__name__ in _GAP_TYPES:
        return ""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, _NUMBER_TYPES):
        return "" if value != value else str(value)
    if isinstance(value, np.datetime64):
        return text_of(_objects(np.array([value]))[0])
    if isinstance(value, datetime) and value.tzinfo:
        return f"{value.astimezone(UTC).replace(tzinfo=None)}+00"
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _values_by_key(rows: DictRows, key: Any) -> Values:
    if key in rows.lacking:
        warn(f"row {rows.lacking[key] + 1} has no key {key!r}; a key that is absent is a gap")
    return _values_of(rows.columns[key])


def _values_of(series: Any) -> Values:
    """Each cell as it is. NumPy would make floats of integers among gaps, and round long ones."""
    if isinstance(getattr(series, "dtype", None), np.dtype):
        return np.asarray(series)
    values: Values = series.to_list() if hasattr(series, "to_list") else series
    return values


def _objects(values: Values) -> Sequence[Any]:
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype.kind == "M" and values.dtype != "datetime64[D]":
        values = values.astype("datetime64[us]")
    is_narrow = values.dtype.kind == "f" and values.itemsize < 8  # a Python float would add digits
    return list(values) if is_narrow else list(values.tolist())


def _is_number_type(kind: type) -> bool:
    return issubclass(kind, _NUMBER_TYPES) and not issubclass(kind, bool | np.timedelta64)


def _number_of(value: Any) -> float:
    if not _is_number_type(type(value)):
        return math.nan if type(value).__name__ in _GAP_TYPES else math.inf
    try:
        return float(value)
    except OverflowError:
        return math.inf
