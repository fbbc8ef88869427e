"""Fitting `normalize` to the training rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dslc_runtime.data.split import Scaling
from dslc_runtime.data.storage import chunks
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

_FLOAT32_ROUNDING = 2.0**-22
_FLOAT64_ROUNDING = 1e-13  # spreadsheets save 15 digits
_MOST_SORTED = 1 << 23  # values


def feature_axis(axes: int) -> int | None:
    """Columns and channels are scaled one by one, and any other values all together."""
    return 1 if axes in (2, 4) else None


def value_range(values: Array, rows: Array | None, axis: int | None) -> tuple[Array, Array]:
    """The lowest and the highest value for each index along `axis`, shaped to broadcast."""
    values = np.atleast_1d(values)
    others, shape = _other_axes(values.ndim, axis), _feature_shape(values.ndim, axis)
    ends = np.array([(x.min(others), x.max(others)) for x in chunks(values, rows)], np.float64)
    return ends[:, 0].min(0).reshape(shape), ends[:, 1].max(0).reshape(shape)


def differ_by_rounding(low: Array, high: Array, dtype: DTypeLike = np.float64) -> Array:
    """Whether these are one number, worked out in different ways: as 0.3 and 0.1 + 0.2 are."""
    size, spread = np.maximum(np.abs(low), np.abs(high)), high - low
    tolerance = _FLOAT32_ROUNDING if dtype == np.float32 else _FLOAT64_ROUNDING
    is_close = (spread <= tolerance * size) & (spread < 1)  # whole numbers are exact
    # What is left when numbers near 1 cancel has a few bits, and a tiny measurement has them all.
    is_residue = (size < _FLOAT64_ROUNDING) & (low % 2.0**-62 == 0) & (high % 2.0**-62 == 0)
    return np.asarray(is_close | is_residue)


def fit_scaling(method: str, values: Array, rows: Array | None, axis: int | None) -> Scaling:
    """`standard`, `robust` or `minmax` for each index along `axis`.

    What is constant has a scale of 0: nothing was learnt of it, so no other value may count.
    """
    values = np.atleast_1d(values)
    low, high = value_range(values, rows, axis)
    if method == "minmax":
        centre, spread = low, high - low
    elif method == "robust":
        centre, spread = _median_and_spread(values, rows, axis)
        spread = np.where(spread > 0, spread, (high - low) / 2)
    else:
        others, shape = _other_axes(values.ndim, axis), _feature_shape(values.ndim, axis)
        centre, spread = _mean_and_deviation(values, rows, others, shape)
    constant = differ_by_rounding(low, high, values.dtype)
    scale = 1 / np.where(constant, np.inf, spread)
    return Scaling(np.where(constant, low, centre), np.asarray(scale))


def _median_and_spread(values: Array, rows: Array | None, axis: int | None) -> tuple[Array, Array]:
    """The spread is between the quartiles. Many rows are measured by a sample of them."""
    rows = np.arange(len(values)) if rows is None else rows
    most = max(1, _MOST_SORTED // max(1, values[0].size))
    if len(rows) > most:
        rows = np.sort(np.random.RandomState(0).choice(rows, most, replace=False))
    others, shape = _other_axes(values.ndim, axis), _feature_shape(values.ndim, axis)
    low, median, high = np.quantile(values[rows].astype(np.float64), [0.25, 0.5, 0.75], others)
    spread = np.where(differ_by_rounding(low, high, values.dtype), 0, high - low)
    return median.reshape(shape), spread.reshape(shape)


def _other_axes(axes: int, axis: int | None) -> tuple[int, ...]:
    return tuple(other for other in range(axes) if other != axis)


def _mean_and_deviation(
    values: Array, rows: Array | None, axes: tuple[int, ...], shape: tuple[int, ...]
) -> tuple[Array, Array]:
    """Merges the chunks' own means and squares, which a large offset does not disturb."""
    count, mean, squares = 0, np.zeros(()), np.zeros(())
    for chunk in chunks(values, rows):
        wide = chunk.astype(np.float64)
        added = wide.size // np.size(wide.sum(axes))
        own_mean = wide.mean(axes).reshape(shape)
        wide -= own_mean
        own_squares = np.square(wide, out=wide).sum(axes).reshape(shape)
        shift, total = own_mean - mean, count + added
        squares = squares + own_squares + shift**2 * (count * added / total)
        count, mean = total, mean + shift * (added / total)
    return mean, np.sqrt(squares / count)


def fixed_scaling(fixed: Mapping[str, Any], shape: tuple[int, ...], axis: int | None) -> Scaling:
    mean, std = (np.atleast_1d(np.array(fixed[key], np.float64)) for key in ("mean", "std"))
    count = 1 if axis is None else shape[axis]
    if not {mean.size, std.size} <= {1, count}:
        raise DslcError(
            f"has {mean.size} means and {std.size} deviations, "
            f"but takes {'1' if count == 1 else f'1 or {count}'} of each"
        )
    broadcast = _feature_shape(len(shape), axis)
    return Scaling(
        np.resize(mean, count).reshape(broadcast), np.resize(1 / std, count).reshape(broadcast)
    )


def _feature_shape(axes: int, axis: int | None) -> tuple[int, ...]:
    return () if axis is None else (-1,) + (1,) * (axes - axis - 1)
