"""A kernel whose Python function gives its arguments' types, and returns its C source."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dslc_runtime.c import compiler
from dslc_runtime.cpu import kernel as cpu
from dslc_runtime.cpu.host import host

ENTRY = "entry"  # int32_t entry(const int64_t *arguments, int64_t part, int64_t parts)


@dataclass(frozen=True, eq=False)
class CKernel(cpu.Kernel):
    @cached_property
    def source(self) -> str:
        return str(self.function(*[None] * self.function.__code__.co_argcount))

    @cached_property
    def key(self) -> str:
        command = compiler.command()
        described = self.source, command, compiler.version(command), host()
        return f"c{hashlib.blake2b(ascii(described).encode(), digest_size=16).hexdigest()}"


def kernel(*arguments: Any, **counts: Any) -> Callable[[Any], CKernel]:
    """As the CPU's."""
    return lambda function: CKernel(function, cpu.kernel(*arguments, **counts)(function).work)
