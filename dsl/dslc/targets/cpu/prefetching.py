"""Brings what a product will need next into the cache, a little at a time while it multiplies."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from dslc.kernels.kernel import Address
from dslc.kernels.sizing import estimated
from dslc.sizes import Size, estimate, lowest_estimate
from dslc.targets.cpu import loops as ir
from dslc.targets.cpu.indices import Arithmetic, Index
from dslc.targets.cpu.product_loops import ProductLoops
from dslc_runtime.execution.state import ALIGNMENT, PAGE

PREFETCH_BYTES = 400_000  # a kernel that moves less finds its operands in cache
LARGE_OPERAND = 2_000_000  # bytes; one that is smaller is near enough to be packed with no warning
BURST, LONGEST_BURST = 4, 32  # lines; a core waits for memory if it asks for many at once
SHORTEST_CHUNK = 8  # steps of the depth between two bursts
MANY_STRIPS = 128  # beside which packing a block takes no time to speak of
MOST_TURNS = 32  # strips that share the prefetching of a panel; a thread may have no more
FEWEST_TURNS = 2  # for packed weights and any number of rows: it is few rows that wait for memory


class Prefetcher:
    def __init__(self, loops: ProductLoops) -> None:
        self.loops, self.writer, self.tiling = loops, loops.writer, loops.tiling
        self.typical = estimated(loops.kernel)
        self.is_needed = self.typical.bytes_moved >= PREFETCH_BYTES
        self.depth = estimate(loops.depth_sizes[-1])

    def epilogue(self) -> None:
        """What it touches of this tile."""
        kernel, tiling, writer = self.loops.kernel, self.tiling, self.writer
        for address in dict.fromkeys(kernel.addresses) if self.is_needed else ():
            offset = address.offset
            stride = offset.coefficient(tiling.row_loop)
            is_tile = stride != 0 and offset.coefficient(tiling.column_loop) == 1
            if is_tile and not address.indirect and not {*offset.axes} & {*kernel.inner}:
                buffer, start = writer.buffers[address.buffer], writer.position(offset)
                at = ir.Access(buffer, start, self.loops.lanes)
                writer.line(ir.Prefetch(at, tiling.rows, stride))

    def left(self, in_band: Index) -> None:
        """The next band, or strip. Whole rows that are not packed are left to the processor."""
        loops, tiling = self.loops, self.tiling
        if not ((tiling.band or tiling.slices) and self._is_large(loops.product.left)):
            return
        strips, panels = tiling.band or 1, max(1, estimate(loops.panel_count) // tiling.blocks)
        source, width = loops.left(), strips * tiling.rows
        distance = width * source.stride
        if tiling.band and estimate(loops.height) <= 2 * width:
            distance = self._to_next(loops.product.left)
        if distance != 0:
            ahead = replace(source, offset=source.offset - in_band * tiling.rows + distance)
            turn = in_band * panels + self.writer.counters[loops.panel]
            self._share(ahead, width, turn, strips * panels)

    @contextmanager
    def right(self, in_group: Index, segment: Index) -> Iterator[Index]:
        """The panel that takes this one's place. Gives the steps to multiply after each burst."""
        loops, tiling = self.loops, self.tiling
        source, distance = loops.right(), self._to_next(loops.product.right)
        lines = self._lines(source, tiling.width)
        strips = min(estimate(loops.strips), MOST_TURNS)
        if not tiling.packs_right and lowest_estimate(loops.strips) < estimate(loops.strips):
            strips = FEWEST_TURNS
        if distance == 0 or not lines or not self._waits_for_right():
            yield segment
            return
        ahead, length = replace(source, offset=source.offset + distance), self.depth
        if strips < MOST_TURNS:
            steps = self.depth * strips * BURST // lines
            length = max(SHORTEST_CHUNK, 1 << steps.bit_length() >> 1)
        chunks = -(-self.depth // length)
        with loops.each_chunk(segment, length if chunks > 1 else None) as depth:
            chunk = self.writer.counters[tiling.depth_loops[-1]] // length
            self._share(ahead, tiling.width, in_group * chunks + chunk, strips * chunks)
            yield depth

    def _waits_for_right(self) -> bool:
        loops, tiling, strips = self.loops, self.tiling, estimate(self.loops.strips)
        if tiling.packs_right:
            is_much_work = strips <= MANY_STRIPS or tiling.slices is not None
            return is_much_work and self._is_large(loops.product.right)
        is_stream = strips == 1 and loops.right().step == tiling.width  # the processor foresees it
        return self.is_needed and loops.block_panels == 1 and not is_stream

    def _is_large(self, address: Address) -> bool:
        elements = self.typical.extent(address.offset.axes)
        return elements * self.typical.buffers[address.buffer].itemsize >= LARGE_OPERAND

    def _to_next(self, address: Address) -> Size:
        """The distance to the same part of the next slice, block or batch."""
        loops, tiling, stride = self.loops, self.tiling, address.offset.coefficient
        if tiling.slices:
            return stride(tiling.depth_loops[0]) * tiling.slices.length
        if tiling.blocks > 1:
            return stride(tiling.column_loop) * loops.block_panels * tiling.width
        return stride(loops.of_block[-1][0]) if loops.of_block else 0

    def _lines(self, source: ir.Operand, width: int) -> int:
        """Of a panel. 0 if it has no runs of memory, or they would push each other out."""
        itemsize = source.buffer.dtype.itemsize
        line = ALIGNMENT // itemsize
        if source.stride != 1:
            return width * -(-self.depth // line) if source.step == 1 else 0
        if source.step == width:
            return -(-width * self.depth // line)
        return self.depth * -(-width // line) if estimate(source.step) * itemsize % PAGE else 0

    def _share(self, source: ir.Operand, width: int, turn: Index, turns: int) -> None:
        """One turn's share of a panel, which is cut along its depth."""
        line, steps = ALIGNMENT // source.buffer.dtype.itemsize, -(-self.depth // turns)
        if source.stride != 1:
            steps = -(-steps // line) * line
            runs, length, stride = width, steps, source.stride
        elif source.step == width:
            runs, length, stride = 1, steps * width, 0
        else:
            runs, length, stride = steps, width, source.step
        if self._lines(source, width) and runs * -(-length // line) <= LONGEST_BURST:
            with self.writer.only_if(Arithmetic("<", turn, -(-self.depth // steps))):
                lanes = self.writer.lanes_along(length, length, "ahead")
                at = ir.Access(source.buffer, source.offset + turn * (steps * source.step), lanes)
                self.writer.line(ir.Prefetch(at, runs, stride))
