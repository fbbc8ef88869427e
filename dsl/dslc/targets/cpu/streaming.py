"""Prefetching for a matrix of narrow numbers that multiplies a vector.

Widening takes several instructions for each cache line, so a core looks too few lines ahead to keep
the memory busy.
"""

import math

from dslc.kernels.kernel import Load
from dslc.sizes import estimate
from dslc.targets.cpu import loops as ir
from dslc.targets.cpu.writer import Writer

AHEAD = 2048  # bytes: about what memory delivers to one core while a line is on its way
LARGE = 65_536  # bytes; a smaller matrix may well be in cache


def prefetch_streams(writer: Writer) -> None:
    """Inside the inner loops."""
    for load in writer.kernel.values:
        if isinstance(load, Load) and load.dtype.itemsize < 4 and _is_stream(writer, load):
            ahead = writer.position(load.address.offset + AHEAD // load.dtype.itemsize)
            access = ir.Access(writer.buffers[load.address.buffer], ahead, writer.lanes)
            writer.line(ir.Prefetch(access, 1, 0))


def _is_stream(writer: Writer, load: Load) -> bool:
    """Whether it is large, and the sums run along its rows."""
    kernel, offset, loop = writer.kernel, load.address.offset, writer.vector_loop
    if loop is None or loop not in kernel.inner or load.address.indirect:
        return False
    count = math.prod(estimate(kernel.sizes[each]) for each in offset.axes)
    return offset.coefficient(loop) == 1 and count * load.dtype.itemsize >= LARGE
