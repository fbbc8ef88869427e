"""A kernel: a Python function in `language`, and the key under which its machine code is cached."""

import hashlib
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite

from dslc_runtime.caching import describe_code
from dslc_runtime.cpu.host import host
from dslc_runtime.cpu.settings import is_checked
from dslc_runtime.engine import Array

CYCLES_PER_PART = 1500  # less is not worth a barrier


@dataclass(frozen=True, eq=False)
class Kernel:
    """Threads share its `tasks`. `cycles` is a rough time on one thread."""

    function: FunctionType
    tasks: int
    cycles: int
    flops: int
    bytes_moved: int

    @property
    def name(self) -> str:
        return self.function.__name__

    def parts(self, threads: int) -> int:
        return max(1, min(threads, self.tasks, self.cycles // CYCLES_PER_PART))

    @cached_property
    def dtypes(self) -> list[str]:
        code = self.function.__code__
        buffers = code.co_varnames[: code.co_argcount - 1]
        return [self.function.__annotations__[name].name for name in buffers]

    @property
    def key(self) -> str:
        """Names and comments are no part of it; the helpers that the code calls are."""
        return f"k{self._digest}{'_checked' * is_checked()}"

    @cached_property
    def _digest(self) -> str:
        described = _toolchain(), self.dtypes, describe_code(self.function)
        return hashlib.blake2b(repr(described).encode(), digest_size=16).hexdigest()

    def __call__(self, *buffers: Array, layers: tuple[str, ...] = ()) -> None:
        """Runs now, on one thread, unless a program is being recorded."""
        if [buffer.dtype.name for buffer in buffers] != self.dtypes:
            raise TypeError(f"{self.name} takes buffers of {', '.join(self.dtypes)}")
        from dslc_runtime.cpu.launcher import run_now  # the launcher is made of kernels too

        (recorder.get() or run_now)(Launch(self, buffers, layers))


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    buffers: tuple[Array, ...]
    layers: tuple[str, ...]


recorder: ContextVar[Callable[[Launch], None] | None] = ContextVar("recorder", default=None)


def kernel(
    tasks: int = 1, cycles: int = 0, flops: int = 0, bytes_moved: int = 0
) -> Callable[[Any], Kernel]:
    return lambda function: Kernel(function, tasks, cycles, flops, bytes_moved)


@cache
def _toolchain() -> str:
    """All that turns the same kernel into other machine code."""
    package = Path(__file__).parent
    sources = [
        *sorted(package.glob("native/*.py")),
        package / "replay.py",
        package.parent / "hashing.py",
    ]
    digest = hashlib.blake2b(b"".join(source.read_bytes() for source in sources)).hexdigest()
    versions = sys.implementation.cache_tag, version("numba"), llvmlite.__version__
    return f"{digest} {host()} {versions}"
