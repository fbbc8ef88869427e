"""The loops of a tiled matrix product, from the outermost in.

The right operand is cut into panels as wide as a tile, and those are grouped into blocks that stay
in cache. Each strip of rows then meets each panel of a block. Threads share either the strips of
every block, or the pairs of a block and a strip; those of one block are neighbours, so that a
thread packs a block once.

A deep product takes its depth a slice at a time, so that its blocks can still be wide. A group of
strips then goes through all the slices, and keeps its partial sums in scratch.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from dslc.ir.affine import Affine
from dslc.kernels.kernel import Address
from dslc.kernels.product import Product
from dslc.sizes import Size, at_most, ceil_div, divide_exactly, maximum, minimum
from dslc.targets.cpu import loops as ir
from dslc.targets.cpu.indices import Arithmetic, Index, ShareBound, greatest, least
from dslc.targets.cpu.machine import Machine
from dslc.targets.cpu.sharing import shared_prefix, unravel
from dslc.targets.cpu.tiling import Tiling
from dslc.targets.cpu.vectorising import register_lanes
from dslc.targets.cpu.writer import Writer
from dslc.targets.writer import counter_names

Range = tuple[Index, Index]


class Slice(NamedTuple):
    is_first: Index
    is_later: Index
    is_last: Index


class ProductLoops:
    """Each loop sets the writer's counters, for the kernel's own loops and for those it adds."""

    def __init__(self, writer: Writer, product: Product, tiling: Tiling, machine: Machine) -> None:
        self.writer, self.product, self.tiling = writer, product, tiling
        self.kernel = kernel = writer.kernel
        self.height, self.columns = kernel.sizes[tiling.row_loop], kernel.sizes[tiling.column_loop]
        self.panel_count = ceil_div(self.columns, tiling.width)
        self.block_panels = ceil_div(self.panel_count, tiling.blocks)  # at most
        self.depth_sizes = [kernel.sizes[loop] for loop in tiling.depth_loops]  # of a slice
        if tiling.slices:
            self.depth_sizes[0] = tiling.slices.length
        self._counts: dict[int, Index] = {}  # how far each of the depth's loops runs

        self._names = [*counter_names(kernel), "block", "strip", "panel", "piece"]
        self.block, self.strip, self.panel, self.slice = range(len(kernel.sizes), len(self._names))
        writer.counters += [0, 0, 0, 0]

        self.of_block = self._levels([*product.batch, *product.columns[:-1]])
        self.of_block += [(self.block, tiling.blocks)] * (tiling.blocks > 1)
        of_strip = self._levels([loop for loop in product.rows if loop != tiling.row_loop])
        of_strip.append((self.strip, ceil_div(self.height, tiling.rows)))
        # Strips are numbered in one loop, but for any inside loops that are enough to share.
        shared = [count for _, count in self.of_block] * tiling.shares_blocks
        flat = max(1, shared_prefix(shared + [count for _, count in of_strip]) - len(shared))
        flat = len(of_strip) if tiling.slices or tiling.band else flat
        self._of_strip, self._inside_strip = of_strip[:flat], of_strip[flat:]
        self.strips = math.prod(count for _, count in self._of_strip)
        self.tasks = math.prod(shared) * self.strips

        is_whole = divide_exactly(self.height, tiling.rows) is not None
        self.rows_in_use = tiling.rows if is_whole else minimum(tiling.rows, self.height)
        width = tiling.width
        if not machine.splits_vectors:
            width = math.gcd(width, register_lanes(kernel, tiling.column_loop, machine))
        writer.vector_loop = tiling.column_loop
        self.lanes = writer.lanes = writer.lanes_along(self.columns, width)
        self._is_split = width < tiling.width  # the epilogue takes a tile's row in several vectors
        if self._is_split:
            self.lanes = writer.lanes_along(self.columns, tiling.width, "columns")

    def left(self) -> ir.Operand:
        """From where the loops are, as it lies in its own buffer."""
        return self._operand(self.product.left, self.tiling.row_loop)

    def right(self) -> ir.Operand:
        return self._operand(self.product.right, self.tiling.column_loop)

    @contextmanager
    def each_block(self) -> Iterator[Range]:
        """Gives the numbers of its strips that are this thread's."""
        writer, strips = self.writer, self.strips
        start: Index = 0
        stop: Index = 1
        if self.tasks != 1:
            start = writer.set_counter("start", ShareBound("start", self.tasks))
            stop = writer.set_counter("stop", ShareBound("stop", self.tasks))
        if self.tasks == strips:
            with self._nest(self.of_block):
                yield start, stop
            return
        divisor = maximum(strips, 1)
        blocks = start // divisor, (stop + (divisor - 1)) // divisor
        with self._flat("task", self.of_block, blocks) as block:
            if strips == 1:
                yield 0, 1
                return
            low = writer.set_counter("low", greatest(start - block * strips, 0))
            yield low, writer.set_counter("high", least(stop - block * strips, strips))

    @contextmanager
    def each_run(self, name: str, strips: Range, length: int | None) -> Iterator[Range]:
        """Strips, `length` at a time."""
        if length is None or at_most(self.strips, length):
            yield strips
            return
        start, stop = strips
        with self.writer.loop(name, stop, start=start, step=length) as first:
            yield first, self.writer.set_counter(f"{name}_stop", least(first + length, stop))

    @contextmanager
    def each_slice(self) -> Iterator[Slice | None]:
        """Even an empty sum has one, which the epilogue follows."""
        writer, ragged, slices = self.writer, self.product.ragged, self.tiling.slices
        counts = self._counts = dict(self._levels(self.kernel.inner))
        if ragged:
            counts[ragged.loop] = least(counts[ragged.loop], writer.position(ragged.limit))
        if not slices:
            yield None
            return
        cut, length = self.tiling.depth_loops[0], slices.length
        levels = [(loop, greatest(counts[loop], 1)) for loop in slices.outer_loops]
        levels.append((self.slice, greatest(ceil_div(self.kernel.sizes[cut], length), 1)))
        with self._nest(levels):
            depth: Index = length
            if not isinstance(whole := counts[cut], int) or whole % length:
                depth = least(greatest(whole - writer.counters[self.slice] * length, 0), length)
            for loop in slices.outer_loops:
                depth = least(depth, counts[loop] * length)
            counts[cut] = writer.set_counter("depth", depth)
            so_far = sum(writer.counters[loop] for loop, _ in levels)
            last = sum(count - 1 for _, count in levels)
            tests = ("==", 0), ("!=", 0), ("==", last)
            yield Slice(*(Arithmetic(sign, so_far, number) for sign, number in tests))

    @contextmanager
    def each_strip(self, strips: Range) -> Iterator[Index]:
        """Gives its number. Inside, the row loop's counter is at the tile's top."""
        writer, tiling = self.writer, self.tiling
        known = {*self.kernel.outer} - {tiling.row_loop, tiling.column_loop}
        with (
            self._flat("number", self._of_strip, strips) as number,
            self._nest(self._inside_strip),
            writer.loop("", 1, *known),
        ):
            # A last tile that would stick out moves up instead, and stores only its own rows.
            top, last = writer.counters[self.strip] * tiling.rows, self.height - tiling.rows
            if divide_exactly(last, tiling.rows) is None:
                top = least(top, last) if at_most(0, last) else greatest(least(top, last), 0)
            writer.counters[tiling.row_loop] = writer.set_counter("top", top)
            yield number

    @contextmanager
    def each_panel(self) -> Iterator[None]:
        """Inside, the column loop's counter is at the panel's first column."""
        writer, tiling = self.writer, self.tiling
        block = writer.counters[self.block]
        count: Index
        if (even := divide_exactly(self.panel_count, tiling.blocks)) is None:
            first = writer.set_counter("first", block * self.panel_count // tiling.blocks)
            count = (block + 1) * self.panel_count // tiling.blocks - first
        else:
            first, count = block * even, even
        with writer.loop("panel", count, *[tiling.column_loop] * (not self._is_split)) as panel:
            name = "left" if self._is_split else self._names[tiling.column_loop]
            left = writer.set_counter(name, (first + panel) * tiling.width)
            writer.counters[self.panel], writer.counters[tiling.column_loop] = panel, left
            writer.span(self.lanes, left, self.columns)
            yield

    @contextmanager
    def each_segment(self) -> Iterator[Index]:
        """The depth's outer loops. Gives the count of its last, which a tile routine runs."""
        *outer, last = self.tiling.depth_loops
        self.writer.counters[last] = 0
        with self._nest([(loop, self._counts[loop]) for loop in outer]):
            yield self._counts[last]

    @contextmanager
    def each_chunk(self, segment: Index, length: int | None) -> Iterator[Index]:
        """A segment, `length` steps at a time. Gives their count."""
        if length is None or (isinstance(segment, int) and segment <= length):
            yield segment
            return
        last = self.tiling.depth_loops[-1]
        with self.writer.loop(self._names[last], segment, step=length) as start:
            self.writer.counters[last] = start
            is_even = isinstance(segment, int) and segment % length == 0
            yield length if is_even else least(segment - start, length)

    @contextmanager
    def each_result(self) -> Iterator[Index]:
        """The vectors of a tile that it stores. Gives their offsets in it."""
        writer, tiling, loop = self.writer, self.tiling, self.tiling.row_loop
        start, top = writer.counters[self.strip] * tiling.rows, writer.counters[loop]
        with writer.loop(self._names[loop], top + self.rows_in_use, loop, start=start) as row:
            writer.counters[loop] = row
            with self._each_vector() as column:
                yield (row - top) * tiling.width + column

    @contextmanager
    def _each_vector(self) -> Iterator[Index]:
        if not self._is_split:
            yield 0
            return
        writer, loop = self.writer, self.tiling.column_loop
        left = writer.counters[loop]
        count: Index = self.tiling.width
        if not self.lanes.is_whole:
            count = self.columns - left
            count = count if self.panel_count == 1 else least(count, self.tiling.width)
        step, is_fixed = writer.lanes.width, self.lanes.is_whole
        with writer.loop("column", count, loop, step=step, unrolled=is_fixed) as column:
            writer.counters[loop] = writer.set_counter(self._names[loop], left + column)
            writer.span(writer.lanes, writer.counters[loop], self.columns)
            yield column

    def _operand(self, address: Address, across: int) -> ir.Operand:
        offset, loops = address.offset, self.tiling.depth_loops
        if slices := self.tiling.slices:
            offset += Affine.along(self.slice) * (offset.coefficient(loops[0]) * slices.length)
        buffer, start = self.writer.buffers[address.buffer], self.writer.position(offset)
        return ir.Operand(buffer, start, offset.coefficient(loops[-1]), offset.coefficient(across))

    def _levels(self, loops: Sequence[int]) -> list[tuple[int, Size]]:
        return [(loop, self.kernel.sizes[loop]) for loop in loops]

    @contextmanager
    def _nest(self, levels: Sequence[tuple[int, Index]]) -> Iterator[None]:
        with ExitStack() as stack:
            for loop, count in levels:
                counter = stack.enter_context(self.writer.loop(self._names[loop], count))
                self.writer.counters[loop] = counter
            yield

    @contextmanager
    def _flat(self, name: str, levels: Sequence[tuple[int, Size]], run: Range) -> Iterator[Index]:
        """One loop for several. Gives its counter."""
        writer, (start, stop) = self.writer, run
        loops, counts = zip(*levels, strict=True)
        name = self._names[loops[0]] if len(loops) == 1 else name
        with writer.loop(name, stop, start=start) as number:
            for loop, index in zip(loops, unravel(number, counts), strict=True):
                writer.counters[loop] = writer.set_counter(self._names[loop], index)
            yield number
