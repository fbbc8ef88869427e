"""Brings what a product will need next into the cache, a little at a time while it multiplies."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from dslc.kernels.kernel import Address
from dslc.kernels.sizing import estimated
from dslc.sizes import Size, estimate, lowest_estimate
from dslc.targets.cpu import loops as ir
from dslc.targets.cpu.indices import Arithmetic, Index
from dslc.targets.cpu.product_loops import ProductLoops
from dslc_runtime.execution.state import ALIGNMENT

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

    @contextmanager
    def each_run(self, in_group: Index, in_band: Index, is_last: Index) -> Iterator[Index]:
        """The loops over a tile's depth. Gives the steps to multiply after each burst."""
        loops, writer, tiling = self.loops, self.writer, self.tiling
        strips, tiles = self._strips_that_fetch_right(), self._tiles_of_epilogue()
        length = self.depth
        if 0 < strips < MOST_TURNS:
            length = self.depth * strips * BURST // self._lines(loops.right(), tiling.width)
        is_spread = self._spreads(tiles)
        if is_spread:
            length = min(length, self.depth // tiling.rows)
        else:
            with writer.only_if(is_last):
                self._epilogue(tiles, 0, tiling.rows)
        if length < self.depth:
            length = max(SHORTEST_CHUNK, 1 << length.bit_length() >> 1)
        chunks = -(-self.depth // length)

        with loops.each_segment() as segment:
            self._left(in_band)
            right = loops.right()
            ahead = replace(right, offset=right.offset + self._to_next(loops.product.right))
            with loops.each_chunk(segment, length if chunks > 1 else None) as depth:
                chunk = writer.counters[tiling.depth_loops[-1]] // length
                if strips:
                    self._share(ahead, tiling.width, in_group * chunks + chunk, strips * chunks)
                if is_spread:
                    with (
                        writer.only_if(is_last),
                        writer.only_if(Arithmetic("<", chunk, tiling.rows)),
                    ):
                        self._epilogue(tiles, chunk, 1)
                yield depth

    def _spreads(self, tiles: Sequence[Address]) -> bool:
        """Whether it reads so much, as an optimizer does, that it is fetched a row at a time."""
        is_long = (
            len(self.tiling.depth_loops) == 1 and self.depth >= self.tiling.rows * SHORTEST_CHUNK
        )
        return is_long and len(tiles) > 1 and all(map(self._is_large, tiles))

    def _tiles_of_epilogue(self) -> list[Address]:
        kernel, tiling = self.loops.kernel, self.tiling
        return [
            address
            for address in dict.fromkeys(kernel.addresses if self.is_needed else ())
            if address.offset.coefficient(tiling.row_loop) != 0
            and address.offset.coefficient(tiling.column_loop) == 1
            and not address.indirect
            and {*address.offset.axes}.isdisjoint(kernel.inner)
        ]

    def _epilogue(self, tiles: Sequence[Address], first: Index, rows: int) -> None:
        """A row may begin inside a line, which the panel before has fetched. So it aims at ends."""
        for address in tiles:
            buffer = self.writer.buffers[address.buffer]
            end = min(self.tiling.width, ALIGNMENT // buffer.dtype.itemsize) - 1
            stride = address.offset.coefficient(self.tiling.row_loop)
            start = self.writer.position(address.offset + end) + first * stride
            self.writer.line(ir.Prefetch(ir.Access(buffer, start, self.loops.lanes), rows, stride))

    def _left(self, in_band: Index) -> None:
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

    def _strips_that_fetch_right(self) -> int:
        """They share the panel that takes this one's place."""
        loops, tiling = self.loops, self.tiling
        has_next = self._to_next(loops.product.right) != 0
        if not (has_next and self._lines(loops.right(), tiling.width) and self._waits_for_right()):
            return 0
        is_open = lowest_estimate(loops.strips) < estimate(loops.strips)
        if is_open and not tiling.packs_right:
            return FEWEST_TURNS
        return min(estimate(loops.strips), MOST_TURNS)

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
        """Of a panel. 0 if it has no runs of memory."""
        line = ALIGNMENT // source.buffer.dtype.itemsize
        if source.stride != 1:
            return width * -(-self.depth // line) if source.step == 1 else 0
        if source.step == width:
            return -(-width * self.depth // line)
        return self.depth * -(-width // line)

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
