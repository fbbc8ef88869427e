"""Kernels in C11: the CPU's scheduler, with a printer for GCC's and Clang's vector types."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from dslc.kernels.kernel import Kernel
from dslc.targets.c.function import CFunction, c_function
from dslc.targets.c.header import header_for
from dslc.targets.c.names import CNames, c_comment
from dslc.targets.c.sizes import c_size
from dslc.targets.c.types import c_type
from dslc.targets.cpu import CpuTarget
from dslc.targets.cpu.machine import Machine, host_machine
from dslc.targets.cpu.scheduling import schedule

__all__ = [
    "FLAGS",
    "CFunction",
    "CNames",
    "CTarget",
    "c_comment",
    "c_size",
    "c_type",
    "support_header",
]

# Integers wrap, and floats round after each operation, as they do in the interpreter.
FLAGS = ("-std=c11", "-O2", "-fwrapv", "-ffp-contract=off", "-fno-math-errno")


@dataclass(frozen=True)
class CTarget(CpuTarget):
    machine: Machine = field(default_factory=host_machine)

    def function(self, kernel: Kernel, name: str, buffers: Sequence[str]) -> CFunction:
        return c_function(schedule(kernel, buffers, self.machine, CNames()), name, self.machine)


def support_header(functions: Iterable[CFunction]) -> str:
    return header_for(function.text.partition("(")[2] for function in functions)
