"""Fitting `normalize` to the training rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dslc_runtime.data.split import Scaling
from dslc_runtime.data.storage import chunks
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError


def feature_axis(axes: int) -> int | None:
    """Columns and channels are scaled one by one, and any other values all together."""
    return 1 if axes in (2, 4) else None


def fit_scaling(method: str, values: Array, rows: Array | None, axis: int | None) -> Scaling:
    """`standard` or `minmax` for each index along `axis`. What is constant is only shifted."""
    values = np.atleast_1d(values)
    others = tuple(other for other in range(values.ndim) if other != axis)
    low = np.min([chunk.min(others) for chunk in chunks(values, rows)], axis=0).astype(np.float64)
    high = np.max([chunk.max(others) for chunk in chunks(values, rows)], axis=0).astype(np.float64)
    shape = _feature_shape(values.ndim, axis)
    low, high = low.reshape(shape), high.reshape(shape)
    if method == "minmax":
        centre, spread = low, high - low
    else:
        centre, spread = _mean_and_deviation(values, rows, others, shape)
    constant = low == high
    return Scaling(np.where(constant, low, centre), np.asarray(1 / np.where(constant, 1, spread)))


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
