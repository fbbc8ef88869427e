"""The named arrays that a model's programs share, in the host's memory."""

import io
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dslc_runtime.engine import Array

ALIGNMENT = 64  # a cache line, and the widest vector
PAGE = 4096
MOST_SAVED_IN_MEMORY = 1 << 26  # bytes
SKEW_LINES = 5  # tensors a whole number of pages apart would compete for the same few cache sets


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike, skew: int = 0) -> Array:
    """`skew` cache lines into a new block. A large one takes no memory until it is written."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.zeros(size + (skew + 1) * ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT + skew * ALIGNMENT
    return block[start : start + size].view(dtype).reshape(shape)


class HostState:
    """The part of Engine that holds state. `generation` changes whenever an array moves."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.generation = 0
        self.bound: set[str] = set()

    def write(self, name: str, values: Array) -> None:
        values = np.asarray(values)
        held = self.arrays.get(name)
        if (
            held is None
            or name in self.bound
            or (held.shape, held.dtype) != (values.shape, values.dtype)
        ):
            self._allocate(name, values.shape, values.dtype)
            self.bound.discard(name)
            self.generation += 1
            if _is_broadcast_zero(values):  # as an optimizer's moments start
                return
        self.arrays[name][...] = values

    def bind(self, name: str, values: Array) -> None:
        if self.arrays.get(name) is not values:
            self.arrays[name] = np.require(values, requirements=["C", "A"])
            self.bound.add(name)
            self.generation += 1

    def read(self, name: str) -> Array:
        return np.array(self.arrays[name])

    def view(self, name: str) -> Array:
        return self.arrays[name]

    @contextmanager
    def saved(self, names: Iterable[str]) -> Iterator[Callable[[], None]]:
        """Gives a function that puts these arrays back. If they are large, they wait in a file."""
        parts = [self.arrays[name].reshape(-1).view(np.uint8).data for name in names]
        is_large = sum(map(len, parts)) > MOST_SAVED_IN_MEMORY
        with tempfile.TemporaryFile() if is_large else io.BytesIO() as file:
            file.writelines(parts)

            def restore() -> None:
                file.seek(0)
                for part in parts:
                    file.readinto(part)

            yield restore

    def claim(
        self, name: str, shape: tuple[int, ...], dtype: DTypeLike, any_rows: bool = False
    ) -> Array:
        """The array that a program declares."""
        if name not in self.arrays:
            self._allocate(name, shape, dtype)
        held = self.arrays[name]
        require_declared(name, (held.shape, held.dtype), shape, dtype, any_rows)
        return held

    def _allocate(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        skew = len(self.arrays) * SKEW_LINES % (PAGE // ALIGNMENT)
        self.arrays[name] = aligned_zeros(shape, dtype, skew * (math.prod(shape) >= PAGE))


def _is_broadcast_zero(values: Array) -> bool:
    return not any(values.strides) and not any(values.flat[:1].tobytes())


def require_declared(
    name: str,
    held: tuple[tuple[int, ...], np.dtype[Any]],
    shape: tuple[int, ...],
    dtype: DTypeLike,
    any_rows: bool,
) -> None:
    """Kernels trust the type that their program declares, so a misfit stops here."""
    held_shape, held_dtype = held
    if held != (held_shape[:1] + shape[1:] if any_rows else shape, dtype):
        declared = f"{np.dtype(dtype)}{list(shape)}"
        raise TypeError(f"{name!r} holds {held_dtype}{list(held_shape)}, and not {declared}")
