"""Kernels for the CPU, in the words of `dslc_runtime.cpu.language`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dslc.kernels.kernel import Kernel
from dslc.kernels.product import find_product
from dslc.kernels.program import Program
from dslc.kernels.sizing import size_parameters
from dslc.passes.long_sums import SumCosts
from dslc.sizes import Symbolic, estimate, operand
from dslc.targets.cpu.prepacking import prepack
from dslc.targets.cpu.products import write_product
from dslc.targets.cpu.rows import write_rows
from dslc.targets.cpu.sharing import Work
from dslc.targets.cpu.tiling import choose_tiling
from dslc.targets.cpu.writer import LOCAL_NAMES, Writer
from dslc.targets.source import Block, call_lines, import_lines
from dslc.targets.writer import element_name
from dslc_runtime.cpu import language

WORDS = frozenset(
    name
    for name, value in vars(language).items()
    if isinstance(value, language.Intrinsic | language.Element | float)
)


@dataclass(frozen=True)
class CpuTarget:
    tf32: bool = False  # a CPU gains nothing from it

    engine = "dslc_runtime.cpu.engine.CpuEngine"
    reserved = WORDS | LOCAL_NAMES | {"kernel", "range", "min", "max"}
    takes_sizes = True
    takes_repeats = True
    sum_costs = SumCosts(product_depth=256, deepest_product=2048, part_elements=8192, most_parts=32)

    def adapt(self, program: Program) -> Program:
        return replace(program, steps=tuple(map(prepack, program.steps)))

    def kernel_source(self, kernel: Kernel, name: str, buffers: Sequence[str]) -> str:
        sizes = size_parameters(kernel)
        typed = [f"{b}: {element_name(t)}" for b, t in zip(buffers, kernel.buffers, strict=True)]
        typed += [f"{size}: int" for size in sizes]
        function = Block("\n".join(call_lines(f"def {name}", [*typed, "team"])))
        writer = Writer(kernel, buffers, function)
        product = find_product(kernel)
        tiling = product and choose_tiling(kernel, product)
        work = write_product(writer, product, tiling) if product and tiling else write_rows(writer)
        function.lines += [f"release({buffer})" for buffer in writer.on_heap]
        return "\n".join([*_decorator(kernel, work, sizes), *function.render()]) + "\n"

    def imports(self, source: str) -> str:
        return import_lines("dslc_runtime.cpu", WORDS, source)


def _decorator(kernel: Kernel, work: Work, sizes: Sequence[str]) -> list[str]:
    steps, cycles = math.prod(kernel.sizes), str(round(work.cycles))
    if isinstance(steps, Symbolic):
        cycles = f"{work.cycles / estimate(steps):.4g} * {operand(steps)}"
    counts = [f"tasks={work.tasks}", f"cycles={cycles}"]
    counts += [f"flops={kernel.flops}", f"bytes_moved={kernel.bytes_moved}"]
    if not sizes:
        return call_lines("@kernel", counts)
    *lines, last = call_lines(f"@kernel(lambda {', '.join(sizes)}: dict", counts)
    return [*lines, f"{last})"]
