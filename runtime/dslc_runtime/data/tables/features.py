"""Turning columns into features: fitted on the training rows, then applied to any table."""

from collections.abc import Sequence

import numpy as np

from dslc_runtime.data.messages import warn
from dslc_runtime.data.preprocessing import Column
from dslc_runtime.data.storage import allocate
from dslc_runtime.data.tables.dates import date_features, read_dates
from dslc_runtime.data.tables.numbers import only_numbers
from dslc_runtime.data.tables.table import Cells, Table, folded
from dslc_runtime.data.target import sorted_names
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, listed

# Beyond this ratio of mean to deviation, float32 keeps under three digits of the variation.
_LARGEST_OFFSET = 1e4
_FLOAT32_RANGE = (1e-30, 1e30)


def fit_column(
    cells: Cells, kind: str, rows: Array, dtype: str, numbers: Array | None = None
) -> tuple[Column, Array]:
    """The column's preprocessing, and the features of all its rows. `numbers` saves a reading."""
    if kind == "category":
        texts, codes = cells.coded()
        column = Column(cells.name, kind, values_in(texts, codes[rows], cells))
        return column, _one_hot(places_in(column.values, texts)[codes], len(column.values))
    date_format = None
    if kind == "date":
        days, date_format = read_dates(cells)
        values = date_features(days)
    else:
        values = only_numbers(cells, numbers)[:, None]
    known = values[rows[~np.isnan(values[rows, 0])]]
    if len(known) == 0:
        raise DslcError(
            f"{cells.table.title}, column {cells.name!r} has no values in the training rows; "
            'type it as "ignore" in data.column_types'
        )
    # A mean of equal values can round to another value, and the column would stop being constant.
    fill = known.mean(0).clip(known.min(0), known.max(0))
    wide = _needs_float64(known[:, 0])
    column = Column(cells.name, kind, fill=fill.tolist(), wide=wide, date_format=date_format)
    return column, _filled(cells, column, values, dtype)


def encode_column(table: Table, column: Column, dtype: str) -> Array:
    """[rows, features]."""
    cells = table.column(column.name)
    if column.kind == "number":
        return _filled(cells, column, only_numbers(cells)[:, None], dtype)
    if column.kind == "date":
        days, _ = read_dates(cells, column.date_format)
        return _filled(cells, column, date_features(days), dtype)
    texts, codes = cells.coded()
    places = places_in(column.values, texts, loosely=column.kind == "category")
    if column.kind == "vocabulary":
        return (places[codes] + 1)[:, None]
    if unseen := [text for text, place in zip(texts, places, strict=False) if place < 0]:
        warn(
            f"{table.title}, column {cells.name!r}: the training rows had no {listed(unseen)}, "
            "which will count as gaps"
        )
    return _one_hot(places[codes], len(column.values))


def side_by_side(blocks: Sequence[Array], columns: Sequence[Column], dtype: str) -> Array:
    shape = (len(blocks[0]), sum(block.shape[1] for block in blocks))
    matrix = allocate(shape, stored_dtype(columns, dtype))
    for start in range(0, len(matrix), 4096):  # in bands that stay in the processor's cache
        band = slice(start, start + 4096)
        np.concatenate([block[band] for block in blocks], 1, out=matrix[band], casting="unsafe")
    return matrix


def stored_dtype(columns: Sequence[Column], dtype: str) -> str:
    return "float64" if dtype == "float32" and any(each.wide for each in columns) else dtype


def scaled_features(columns: Sequence[Column]) -> Array:
    """Which features `normalize` measures: numbers and days, but no one-hots or cycles."""
    flags: list[bool] = []
    for column in columns:
        flags += [False] * len(column.values) + [place == 0 for place in range(len(column.fill))]
    return np.array(flags)


def values_in(texts: Sequence[str], codes: Array, cells: Cells) -> list[str]:
    """The texts that these rows hold, in sorted order."""
    values = sorted_names(texts[code] for code in np.unique(codes[codes >= 0]))
    spellings: dict[str | float, str] = {}
    for value in values:
        if (other := spellings.setdefault(_loose(value), value)) != value:
            warn(
                f"{cells.table.title}, column {cells.name!r}: {other!r} and {value!r} count as "
                "different values; spell them alike if they are one"
            )
    return values


def places_in(values: Sequence[str], texts: Sequence[str], loosely: bool = True) -> Array:
    """Each text's place among the values, or -1. A last -1 serves the code of a gap.

    A text that is not there takes the one value that is the same number or, `loosely`, that
    differs only in case or spacing.
    """
    key = _loose if loosely else _as_number
    exact = {value: place for place, value in enumerate(values)}
    near: dict[str | float, int] = {}
    if any(text not in exact for text in texts):
        for value, place in exact.items():
            near[key(value)] = -1 if key(value) in near else place
    places = [exact[text] if text in exact else near.get(key(text), -1) for text in texts]
    return np.array([*places, -1], np.int32)


def _loose(text: str) -> str | float:
    return _as_number(folded(text).removesuffix("."))


def _as_number(text: str) -> str | float:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return text
    return number if abs(number) < 2**53 else text


def _one_hot(places: Array, count: int) -> Array:
    features = allocate((len(places), count), bool)
    np.equal(places[:, None], np.arange(count), out=features)
    return features


def _needs_float64(known: Array) -> bool:
    largest = np.abs(known).max()
    if largest and not _FLOAT32_RANGE[0] < largest < _FLOAT32_RANGE[1]:
        return True
    return bool(known.min() < known.max() and abs(known.mean()) > _LARGEST_OFFSET * known.std())


def _filled(cells: Cells, column: Column, values: Array, dtype: str) -> Array:
    is_float = dtype.startswith("float")
    if is_float:
        np.copyto(values, np.asarray(column.fill), where=np.isnan(values))
    with np.errstate(invalid="ignore", over="ignore"):
        stored = values.astype(stored_dtype([column], dtype))
    if (bad := np.isinf(stored) if is_float else stored != values).any():
        raise DslcError(f"{cells.describe(bad.any(1))} is not a valid {dtype}; mend it")
    return stored
