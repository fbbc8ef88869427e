"""A kernel: a Python function in `language`, with the grid that it is launched on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType
from typing import Any

import numpy as np

from dslc_runtime.cuda.buffer import Buffer
from dslc_runtime.execution.program import recorder


@dataclass(frozen=True, eq=False)
class Kernel:
    """One that `repeats` is a whole program, and its last argument is how many times to run."""

    function: FunctionType
    blocks: int
    threads: int
    repeats: bool
    flops: int
    bytes_moved: int

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def dtypes(self) -> list[np.dtype[Any]]:
        """Of the buffers, as they are stored."""
        code = self.function.__code__
        buffers = code.co_varnames[: code.co_argcount - self.repeats]
        return [np.dtype(self.function.__annotations__[name]) for name in buffers]

    def __call__(self, *buffers: Buffer, layers: tuple[str, ...] = ()) -> None:
        if [stored_as(buffer.dtype) for buffer in buffers] != self.dtypes:
            raise TypeError(f"{self.name} takes buffers of {', '.join(map(str, self.dtypes))}")
        recorder.get()(Launch(self, buffers, layers))


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    buffers: tuple[Buffer, ...]
    layers: tuple[str, ...]

    @property
    def work(self) -> Kernel:
        return self.kernel


def kernel(
    blocks: int, threads: int, repeats: bool = False, flops: int = 0, bytes_moved: int = 0
) -> Callable[[Any], Kernel]:
    return lambda function: Kernel(function, blocks, threads, repeats, flops, bytes_moved)


def stored_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """How kernels see a buffer of this dtype."""
    bits = {"bool": "uint8", "float16": "uint16", "bfloat16": "uint16"}
    return np.dtype(bits.get(dtype.name, dtype.name))
