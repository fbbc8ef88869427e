"""Kernels in C11: the CPU's scheduler, with a printer for GCC's and Clang's vector types."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dslc.kernels.kernel import Kernel
from dslc.targets.c.entry import entry_point
from dslc.targets.c.function import CFunction, c_function
from dslc.targets.c.header import header_for
from dslc.targets.c.names import CNames, c_comment
from dslc.targets.c.sizes import c_size
from dslc.targets.c.types import c_type
from dslc.targets.cpu import CpuTarget
from dslc.targets.cpu.python import decorated
from dslc.targets.cpu.scheduling import schedule
from dslc_runtime.c.compiler import FLAGS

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


@dataclass(frozen=True)
class CTarget(CpuTarget):
    splits_vectors = False
    engine = "dslc_runtime.c.engine.CEngine"

    def function(self, kernel: Kernel, name: str, buffers: Sequence[str]) -> CFunction:
        return c_function(schedule(kernel, buffers, self.machine, CNames()), name, self.machine)

    def kernel_source(self, kernel: Kernel, name: str, buffers: Sequence[str]) -> str:
        """For the engine. The C has none of the model's names, so equal kernels share a library."""
        numbered = [f"buffer{number}" for number in range(len(buffers))]
        scheduled = schedule(kernel, numbered, self.machine, CNames())
        function = c_function(scheduled, "kernel", self.machine)
        entry = entry_point(function, "kernel", kernel.buffers)
        source = f"{support_header([function])}\n{function.text}{entry}"
        return decorated(scheduled, name, kernel, [f"return {source!r}"])

    def imports(self, source: str) -> str:
        return super().imports(source).replace("dslc_runtime.cpu.kernel", "dslc_runtime.c.kernel")


def support_header(functions: Iterable[CFunction]) -> str:
    return header_for(function.text.partition("(")[2] for function in functions)
