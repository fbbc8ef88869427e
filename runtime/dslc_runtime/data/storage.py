"""Arrays that may be larger than memory."""

import math
import shutil
import tempfile
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

LARGEST_IN_MEMORY = 1 << 29
_CHUNK_VALUES = 1 << 19


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An array to fill. A large one maps a temporary file, which vanishes with it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= LARGEST_IN_MEMORY:
        return np.empty(shape, dtype)
    folder = tempfile.gettempdir()
    if size > shutil.disk_usage(folder).free:
        raise DslcError(
            f"the data needs {size / 1e9:,.1f} GB, more than is free in {folder}; "
            "use fewer rows, or set TMPDIR to a larger disk"
        )
    try:
        with tempfile.TemporaryFile() as file:
            return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
    except OSError as error:
        raise DslcError(
            f"cannot map {size / 1e9:,.1f} GB of data in {folder} ({error.strerror}); "
            "use fewer rows"
        ) from error


def stored_as(values: Array, dtype: DTypeLike) -> Array:
    """The values in C order and in this dtype, copied only if they are not so already."""
    if values.dtype == dtype and values.flags.c_contiguous and values.flags.aligned:
        return values
    copy = allocate(values.shape, dtype)
    copy[...] = values
    return copy


def chunks(values: Array, rows: Array | None = None) -> Iterator[Array]:
    """An array's rows, or those chosen, a few megabytes at a time."""
    values = np.atleast_1d(values)
    step = max(1, _CHUNK_VALUES // max(1, values[:1].size))
    for start in range(0, len(values) if rows is None else len(rows), step):
        yield values[start : start + step] if rows is None else values[rows[start : start + step]]
