"""From a kernel to the loop IR."""

import math
from collections.abc import Sequence

from dslc.kernels.attention import AttentionKernel
from dslc.kernels.kernel import Kernel
from dslc.kernels.product import find_product
from dslc.kernels.sizing import size_parameters
from dslc.sizes import Size, Symbolic, estimate
from dslc.targets.cpu import winograd
from dslc.targets.cpu.attention import write_attention
from dslc.targets.cpu.loops import Function
from dslc.targets.cpu.machine import Machine
from dslc.targets.cpu.products import write_product
from dslc.targets.cpu.rows import write_rows
from dslc.targets.cpu.tiling import choose_tiling
from dslc.targets.cpu.writer import LOCAL_NAMES, Writer
from dslc.targets.identifiers import Identifiers


def schedule(
    kernel: Kernel, buffers: Sequence[str], machine: Machine, names: Identifiers
) -> Function:
    """`names` makes identifiers of the language that will be printed."""
    sizes = tuple(size_parameters(kernel))
    product = find_product(kernel)
    blocking = product and winograd.choose_blocking(kernel, product, machine)
    names.reserve([*LOCAL_NAMES, *sizes, *(winograd.NAMES if blocking else ())])
    writer = Writer(kernel, [names.fresh(buffer, "buffer") for buffer in buffers], names)
    if isinstance(kernel, AttentionKernel):
        work = write_attention(writer, kernel, names, machine)
    elif product and blocking:
        work = winograd.write_winograd(writer, product, blocking, machine)
    elif product and (tiling := choose_tiling(kernel, product, machine)):
        work = write_product(writer, product, tiling, machine)
    else:
        work = write_rows(writer, machine)
    cycles = _in_proportion(work.cycles, math.prod(kernel.sizes))
    return Function(writer.parameters, sizes, writer.scratch, writer.body, work.tasks, cycles)


def _in_proportion(typical: float, steps: Size) -> Size:
    """What is `typical` at the usual number of steps, at any number of them."""
    if not isinstance(steps, Symbolic):
        return round(typical)
    rate = typical / estimate(steps)
    scale = 1 << max(0, 6 - math.frexp(rate)[1])  # whole numbers keep six bits of it
    return steps * round(rate * scale) // scale
