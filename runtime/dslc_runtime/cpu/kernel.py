"""A kernel: a Python function in `language`, and the key under which its machine code is cached."""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from dslc_runtime.cpu.host import host
from dslc_runtime.cpu.settings import is_checked
from dslc_runtime.engine import Array, dtype_named
from dslc_runtime.execution.caching import describe_code
from dslc_runtime.execution.program import recorder

CYCLES_PER_PART = 1500  # less is not worth a barrier


@dataclass(frozen=True)
class Work:
    """Threads share a launch's `tasks`. `cycles` is a rough time on one thread."""

    tasks: int = 1
    cycles: float = 0
    flops: int = 0
    bytes_moved: int = 0

    def parts(self, threads: int) -> int:
        return max(1, min(threads, self.tasks, int(self.cycles) // CYCLES_PER_PART))


@dataclass(frozen=True, eq=False)
class Kernel:
    """Its function takes buffers, then sizes, and last the team."""

    function: FunctionType
    work: Callable[..., Work]  # of the sizes

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def _annotations(self) -> list[Any]:
        code = self.function.__code__
        return [self.function.__annotations__[x] for x in code.co_varnames[: code.co_argcount - 1]]

    @cached_property
    def dtypes(self) -> list[str]:
        return [each.name for each in self._annotations if each is not int]

    @property
    def size_count(self) -> int:
        return len(self._annotations) - len(self.dtypes)

    @cached_property
    def _numpy_dtypes(self) -> list[np.dtype[Any]]:
        return list(map(dtype_named, self.dtypes))

    @property
    def key(self) -> str:
        """Names and comments are no part of it; the helpers that the code calls are."""
        return f"k{self._digest}{'_checked' * is_checked()}"

    @cached_property
    def _digest(self) -> str:
        described = _toolchain(), self.dtypes, self.size_count, describe_code(self.function)
        return hashlib.blake2b(repr(described).encode(), digest_size=16).hexdigest()

    def __call__(self, *arguments: Any, layers: tuple[str, ...] = ()) -> None:
        buffers, sizes = arguments[: len(self.dtypes)], arguments[len(self.dtypes) :]
        if [x.dtype for x in buffers] != self._numpy_dtypes or len(sizes) != self.size_count:
            expected = ", ".join(self.dtypes)
            raise TypeError(f"{self.name} takes buffers of {expected}, and {self.size_count} sizes")
        recorder.get()(Launch(self, buffers, layers, sizes))


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    buffers: tuple[Array, ...]
    layers: tuple[str, ...]
    sizes: tuple[int, ...] = ()

    @property
    def work(self) -> Work:
        return self.kernel.work(*self.sizes)


def kernel(
    counts_of_sizes: Callable[..., dict[str, Any]] | None = None, **counts: Any
) -> Callable[[Any], Kernel]:
    """Takes the fields of `Work`, or a function from the kernel's sizes to them."""
    count = counts_of_sizes or (lambda *sizes: counts)
    return lambda function: Kernel(function, lru_cache(8)(lambda *sizes: Work(**count(*sizes))))


@cache
def _toolchain() -> str:
    """All that turns the same kernel into other machine code."""
    package = Path(__file__).parent
    sources = [
        *sorted(package.glob("native/*.py")),
        package / "replay.py",
        package.parent / "execution/hashing.py",
    ]
    digest = hashlib.blake2b(b"".join(source.read_bytes() for source in sources)).hexdigest()
    versions = sys.implementation.cache_tag, version("numba"), version("llvmlite")
    return f"{digest} {host()} {versions}"
