"""What the engine asks of a GPU, or of the simulator that stands in for one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from dslc_runtime.engine import Array
from dslc_runtime.plan import Shape

if TYPE_CHECKING:
    from dslc_runtime.cuda.kernel import Kernel, Launch


@dataclass(eq=False)
class Allocation:
    """Memory that kernels can reach. It is freed when nothing refers to this any more."""

    device: Device
    address: int
    nbytes: int


@dataclass(frozen=True)
class Buffer:
    """A C-contiguous array in an allocation."""

    allocation: Allocation
    dtype: np.dtype[Any]
    shape: Shape
    offset: int = 0  # in bytes

    @property
    def address(self) -> int:
        return self.allocation.address + self.offset

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def reshape(self, *shape: int) -> Buffer:
        """The last size may be -1."""
        *leading, _ = shape
        return replace(self, shape=(*leading, math.prod(self.shape) // math.prod(leading)))

    def __getitem__(self, index: int | tuple[int, ...]) -> Buffer:
        part = self
        for position in index if isinstance(index, tuple) else [index]:
            start = range(part.shape[0])[position] * (part.nbytes // part.shape[0])
            part = replace(part, shape=part.shape[1:], offset=part.offset + start)
        return part

    def read(self) -> Array:
        values = np.empty(self.shape, self.dtype)
        self.allocation.device.copy(values.ctypes.data, self.address, self.nbytes)
        return values

    def write(self, values: Array) -> None:
        values = np.require(values, self.dtype, "C").reshape(self.shape)
        self.allocation.device.copy(self.address, values.ctypes.data, self.nbytes)


class Device(Protocol):
    """Work runs in the order that it is asked for. Only `copy` and `seconds` wait for it."""

    def free_bytes(self) -> int: ...

    def allocate(self, nbytes: int, purpose: str, on_host: bool = False) -> Allocation:
        """Zeros. Kernels reach memory `on_host` across the bus."""

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Between addresses on the device or the host."""

    def load(self, kernels: Iterable[Kernel]) -> None:
        """Make these ready to launch."""

    def launch(self, launch: Launch, times: int = 1) -> None:
        """`times` is for a kernel that repeats."""

    def capture(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """A function that makes these launches."""

    def seconds(self, launch: Launch) -> float:
        """Make one launch, and time it."""
