"""Fitting arrays to the shapes and dtypes that a spec declares."""

from collections.abc import Callable, MutableMapping

import numpy as np

from dslc_runtime.data.messages import spelled
from dslc_runtime.data.request import BATCH, Shape
from dslc_runtime.data.storage import chunks, stored_as
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

# Kernels read the other numeric dtypes as they are.
_WIDENED = {"float16": "float32", "float128": "float64", "uint64": "int64"}


class ShapeError(DslcError):
    """An array is not in the shape that the model takes."""


def fit_shape(values: Array, shape: Shape, sizes: MutableMapping[str, int], what: str) -> Array:
    """Reshape where only axes of size 1 differ, and add the names that this binds to `sizes`."""
    return values.reshape(fitted_shape(values.shape, shape, sizes, what))


def fitted_shape(
    have: tuple[int, ...], shape: Shape, sizes: MutableMapping[str, int], what: str
) -> tuple[int, ...]:
    skip = int(len(shape) > 0 and shape[0] == BATCH and len(have) > 0)
    fitted = _align(have[skip:], shape[skip:], dict(sizes))
    if fitted is None:
        known = [
            f"{size}={sizes[size]}" if isinstance(size, str) and size in sizes else size
            for size in shape
        ]
        raise ShapeError(
            f"{what} has the shape {spelled(have)}, but the model takes {spelled(known)}"
        )
    named = zip(shape[skip:], fitted, strict=True)
    sizes.update({name: size for name, size in named if isinstance(name, str)})
    return have[:skip] + fitted


def _align(have: tuple[int, ...], want: Shape, sizes: dict[str, int]) -> tuple[int, ...] | None:
    if not want:
        return () if all(size == 1 for size in have) else None
    if len(have) > len(want) and have[0] == 1:
        return _align(have[1:], want, sizes)
    wanted = want[0]
    # Either the next axis is the one wanted, or an axis of size 1 is put in its place.
    for size, rest in [*([(have[0], have[1:])] if have else []), (1, have)]:
        bound = sizes | {wanted: sizes.get(wanted, size)} if isinstance(wanted, str) else sizes
        fits = size == (bound[wanted] if isinstance(wanted, str) else wanted)
        if fits and wanted != BATCH and (others := _align(rest, want[1:], bound)) is not None:
            return (size, *others)
    return _align(have[1:], want, sizes) if have[:1] == (1,) else None


def checked_numbers(values: Array, dtype: str, what: str, any_values: bool = False) -> Array:
    """The values as kernels can read them, once each is known to be a valid `dtype`.

    `any_values` lets NaN, infinities and empty axes through.
    """
    if values.dtype.kind not in "biuf":
        raise DslcError(
            f"{what} holds {'text' if values.dtype.kind == 'U' else 'objects'}, not numbers"
        )
    if values.size == 0 and not any_values:
        raise DslcError(f"{what} holds no values")
    if values.dtype.kind == "f" and not any_values:
        refuse_any(values, lambda part: ~np.isfinite(part), what, "fill it in or drop the row")
    if not np.can_cast(values.dtype, dtype):
        refuse_any(values, lambda part: _misfits(part, dtype), what, f"that is not a valid {dtype}")
    return stored_as(values, _WIDENED.get(values.dtype.name, values.dtype.name))


def _misfits(values: Array, dtype: str) -> Array:
    if dtype.startswith("float"):
        return np.asarray(np.isfinite(values) & (np.abs(values) > np.finfo(dtype).max))
    with np.errstate(invalid="ignore"):
        return np.asarray(values.astype(dtype) != values)


def refuse_any(values: Array, is_bad: Callable[[Array], Array], what: str, why: str) -> None:
    first_row = 0
    for chunk in chunks(values):
        if (bad := is_bad(chunk)).any():
            where = np.unravel_index(bad.argmax(), bad.shape)
            index = [first_row + int(where[0]), *map(int, where[1:])]
            raise DslcError(f"{what} holds {chunk[where]} at index {spelled(index)}; {why}")
        first_row += len(chunk)
