"""Kernels for the CPU, in the words of `dslc_runtime.cpu.language`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dslc.kernels.kernel import Kernel
from dslc.kernels.product import find_product
from dslc.kernels.program import Program
from dslc.targets.cpu.prepacking import prepack
from dslc.targets.cpu.products import write_product
from dslc.targets.cpu.rows import write_rows
from dslc.targets.cpu.tiling import choose_tiling
from dslc.targets.cpu.writer import LOCAL_NAMES, Writer
from dslc.targets.source import Block, call_lines, import_lines
from dslc.targets.writer import element_name
from dslc_runtime.cpu import language

WORDS = frozenset(
    name
    for name, value in vars(language).items()
    if isinstance(value, language.Word | language.Element | float)
)


@dataclass(frozen=True)
class CpuTarget:
    tf32: bool = False  # a CPU gains nothing from it

    engine = "dslc_runtime.cpu.engine.CpuEngine"
    reserved = WORDS | LOCAL_NAMES | {"kernel", "range"}

    def adapt(self, program: Program) -> Program:
        return replace(program, steps=tuple(map(prepack, program.steps)))

    def kernel_source(self, kernel: Kernel, name: str, buffers: Sequence[str]) -> str:
        typed = [f"{b}: {element_name(t)}" for b, t in zip(buffers, kernel.buffers, strict=True)]
        function = Block("\n".join(call_lines(f"def {name}", [*typed, "team"])))
        writer = Writer(kernel, buffers, function)
        product = find_product(kernel)
        tiling = product and choose_tiling(kernel, product)
        work = write_product(writer, product, tiling) if product and tiling else write_rows(writer)
        counts = f"flops={kernel.flops}, bytes_moved={kernel.bytes_moved}"
        decorator = f"@kernel(tasks={work.tasks}, cycles={round(work.cycles)}, {counts})"
        return "\n".join([decorator, *function.render()]) + "\n"

    def imports(self, source: str) -> str:
        return import_lines("dslc_runtime.cpu", WORDS, source)
