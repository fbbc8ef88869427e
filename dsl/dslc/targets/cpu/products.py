"""A tiled matrix product, with its epilogue.

The right operand is cut into panels as wide as a tile, and those are grouped into blocks that stay
in cache. Each strip of rows then meets each panel of a block. Threads share either the strips of
every block, or the pairs of a block and a strip; those of one block are neighbours, so that a
thread packs a block once.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from dslc.ir.affine import Affine
from dslc.ir.types import row_major_strides
from dslc.kernels.kernel import Address
from dslc.kernels.product import Product
from dslc.kernels.sizing import estimated
from dslc.sizes import Size, at_most, ceil_div, divide_exactly, minimum
from dslc.targets.cpu import loops as ir
from dslc.targets.cpu.indices import Arithmetic, Counter, Index
from dslc.targets.cpu.machine import Machine
from dslc.targets.cpu.sharing import Work, shared_prefix, unravel
from dslc.targets.cpu.tiling import Tiling
from dslc.targets.cpu.vectorising import register_lanes
from dslc.targets.cpu.writer import Writer
from dslc.targets.writer import counter_names

PREFETCH_BYTES = 400_000  # a kernel that moves less finds its operands in cache

Level = tuple[int, Index]  # a loop, and its count


def write_product(writer: Writer, product: Product, tiling: Tiling, machine: Machine) -> Work:
    return _Product(writer, product, tiling, machine).write()


class _Product:
    def __init__(self, writer: Writer, product: Product, tiling: Tiling, machine: Machine) -> None:
        self.writer, self.product, self.tiling = writer, product, tiling
        self.kernel = kernel = writer.kernel
        self.typical = estimated(kernel)
        self.dtype = kernel.values[product.value].dtype
        self.height, self.columns = kernel.sizes[tiling.row_loop], kernel.sizes[tiling.column_loop]
        self.panel_count = ceil_div(self.columns, tiling.width)
        self.depth = kernel.extent(tiling.depth_loops)

        # Tiling adds three loops to the kernel's.
        self.block, self.strip, self.panel = range(len(kernel.sizes), len(kernel.sizes) + 3)
        self.names = [*counter_names(kernel), "block", "strip", "panel"]
        writer.counters += [0, 0, 0]

        width = tiling.width
        if not machine.splits_vectors:
            width = math.gcd(width, register_lanes(kernel, tiling.column_loop, machine))
        writer.vector_loop = tiling.column_loop
        self.lanes = writer.lanes = writer.lanes_along(self.columns, width)
        self.is_split = width < tiling.width  # the epilogue takes a tile's row in several vectors
        if self.is_split:
            self.lanes = writer.lanes_along(self.columns, tiling.width, "columns")

    def write(self) -> Work:
        writer, product, tiling = self.writer, self.product, self.tiling
        of_block = self._levels([*product.batch, *product.columns[:-1]])
        of_block += [(self.block, tiling.blocks)] * (tiling.blocks > 1)
        of_strip = self._levels([loop for loop in product.rows if loop != tiling.row_loop])
        of_strip.append((self.strip, ceil_div(self.height, tiling.rows)))
        private, of_block = ([], of_block) if tiling.shares_blocks else (of_block, [])
        levels = of_block + of_strip
        counts = [count for _, count in levels]
        shared = max(shared_prefix(counts), len(of_block))
        tasks, strips = math.prod(counts[:shared]), math.prod(counts[len(of_block) : shared])
        repacks = bool(of_block) and tiling.packs_right and strips != 1

        if repacks:
            writer.line(ir.SetCounter(Counter("packed"), -1))
        with self._nest(private):
            if not of_block:
                self._pack_right()
            with writer.tasks(self.names[levels[0][0]] if shared == 1 else "task", tasks) as task:
                for (loop, _), index in zip(levels, unravel(task, counts[:shared]), strict=False):
                    writer.counters[loop] = writer.set_counter(self.names[loop], index)
                if repacks:
                    self._pack_right_unless_held(task // strips)
                elif of_block:
                    self._pack_right()
                known = {*self.kernel.outer} - {tiling.row_loop, tiling.column_loop}
                with self._nest(levels[shared:]), writer.loop("", 1, *known):
                    self._strip()
        epilogue = self.typical.cost - 2 * math.prod(self.typical.sizes)
        return Work(tasks, tiling.cycles + epilogue / tiling.width)

    def _levels(self, loops: Sequence[int]) -> list[tuple[int, Size]]:
        return [(loop, self.kernel.sizes[loop]) for loop in loops]

    @contextmanager
    def _nest(self, levels: Sequence[Level]) -> Iterator[None]:
        with ExitStack() as stack:
            for loop, count in levels:
                counter = stack.enter_context(self.writer.loop(self.names[loop], count))
                self.writer.counters[loop] = counter
            yield

    def _count(self, loop: int) -> Index:
        """How far one of the depth's loops runs."""
        size, ragged = self.kernel.sizes[loop], self.product.ragged
        if ragged and ragged.loop == loop:
            return Arithmetic("min", size, self.writer.position(ragged.limit))
        return size

    @contextmanager
    def _each_segment(self) -> Iterator[Index]:
        """The depth's outer loops. Gives the count of its last, which `Multiply` runs."""
        *outer, last = self.tiling.depth_loops
        with self._nest([(loop, self._count(loop)) for loop in outer]):
            yield self._count(last)

    @contextmanager
    def _each_panel(self) -> Iterator[None]:
        """Inside, the column loop's counter is at the panel's first column."""
        writer, tiling = self.writer, self.tiling
        block = writer.counters[self.block]
        count: Index
        if (even := divide_exactly(self.panel_count, tiling.blocks)) is None:
            first = writer.set_counter("first", block * self.panel_count // tiling.blocks)
            count = (block + 1) * self.panel_count // tiling.blocks - first
        else:
            first, count = block * even, even
        with writer.loop("panel", count, *[tiling.column_loop] * (not self.is_split)) as panel:
            name = "left" if self.is_split else self.names[tiling.column_loop]
            left = writer.set_counter(name, (first + panel) * tiling.width)
            writer.counters[self.panel], writer.counters[tiling.column_loop] = panel, left
            writer.span(self.lanes, left, self.columns)
            yield

    def _operand(self, address: Address, across: int) -> ir.Operand:
        """From where the loops are, along the depth and one other loop."""
        offset, last = address.offset, self.tiling.depth_loops[-1]
        start = self.writer.position(offset.without([last]))
        buffer = self.writer.buffers[address.buffer]
        return ir.Operand(buffer, start, offset.coefficient(last), offset.coefficient(across))

    def _in_panels(self) -> ir.Operand:
        """The current segment of the current packed panel."""
        tiling, loops = self.tiling, self.tiling.depth_loops
        count = ceil_div(self.panel_count, tiling.blocks) * self.depth * tiling.width
        panels = self.writer.allocate("panels", self.dtype, count)
        strides = row_major_strides((1, *(self.kernel.sizes[k] for k in loops)))
        start = Affine.dot(map(Affine.along, [self.panel, *loops[:-1]]), strides[:-1])
        return ir.Operand(panels, self.writer.position(start * tiling.width), tiling.width)

    def _pack_right(self) -> None:
        if self.tiling.packs_right:
            with self._each_panel(), self._each_segment() as depth:
                source = self._operand(self.product.right, self.tiling.column_loop)
                panel = self._in_panels()
                self.writer.line(ir.Pack(panel.buffer, panel.offset, source, self.lanes, depth))

    def _pack_right_unless_held(self, block: Index) -> None:
        with self.writer.scope() as body:
            self.writer.line(ir.SetCounter(Counter("packed"), block))
            self._pack_right()
        self.writer.line(ir.If(Arithmetic("!=", Counter("packed"), block), body))

    def _strip(self) -> None:
        writer, product, tiling, rows = self.writer, self.product, self.tiling, self.tiling.rows
        # A last tile that would stick out moves up instead, and stores only its own rows.
        start, last = writer.counters[self.strip] * rows, self.height - rows
        sticks_out = divide_exactly(last, rows) is None
        may_be_short = sticks_out and not at_most(0, last)
        top = Arithmetic("min", start, last) if sticks_out else start
        top = writer.set_counter("top", Arithmetic("max", 0, top) if may_be_short else top)
        in_use = minimum(rows, self.height) if may_be_short else rows
        writer.counters[tiling.row_loop] = top
        packed_left = self._pack_left(in_use) if tiling.packs_left else None

        with self._each_panel():
            self._prefetch_epilogue()
            writer.line(tile := ir.Tile(self.dtype, rows, self.lanes, product.dot))
            with self._each_segment() as depth:
                left = packed_left or self._operand(product.left, tiling.row_loop)
                right = self._operand(product.right, tiling.column_loop)
                right = self._in_panels() if tiling.packs_right else right
                writer.line(ir.Multiply(tile, left, right, depth, rows if packed_left else in_use))
            writer.line(ir.Spill(tile, done := ir.Buffer("done", self.dtype)))
            name = self.names[tiling.row_loop]
            with writer.loop(name, top + in_use, tiling.row_loop, start=start) as row:
                writer.counters[tiling.row_loop] = row
                with self._each_vector() as column:
                    at = ir.Access(done, (row - top) * tiling.width + column, writer.lanes)
                    writer.define(product.value, ir.Read(at))
                    writer.stores(self.kernel.stores)

    def _pack_left(self, in_use: Size) -> ir.Operand:
        writer, rows = self.writer, self.tiling.rows
        buffer = writer.allocate("strip_rows", self.dtype, self.depth * rows)
        lanes = ir.Lanes("strip_lanes", rows, is_whole=in_use == rows)
        writer.line(ir.Span(lanes, 0, in_use))
        source = self._operand(self.product.left, self.tiling.row_loop)
        writer.line(ir.Pack(buffer, 0, source, lanes, self._count(self.tiling.depth_loops[-1])))
        return ir.Operand(buffer, 0, rows)

    @contextmanager
    def _each_vector(self) -> Iterator[Index]:
        """Of a row of the tile. Gives the column in the tile."""
        if not self.is_split:
            yield 0
            return
        writer, loop = self.writer, self.tiling.column_loop
        left = writer.counters[loop]
        count: Index = self.tiling.width
        if not self.lanes.is_whole:
            count = self.columns - left
            count = count if self.panel_count == 1 else Arithmetic("min", count, self.tiling.width)
        step, is_fixed = writer.lanes.width, self.lanes.is_whole
        with writer.loop("column", count, loop, step=step, unrolled=is_fixed) as column:
            writer.counters[loop] = writer.set_counter(self.names[loop], left + column)
            writer.span(writer.lanes, writer.counters[loop], self.columns)
            yield column

    def _prefetch_epilogue(self) -> None:
        """What the epilogue touches can come from memory while the tile is being multiplied."""
        kernel, tiling, writer = self.kernel, self.tiling, self.writer
        if self.typical.bytes_moved < PREFETCH_BYTES:
            return
        for address in dict.fromkeys(kernel.addresses):
            offset = address.offset
            stride = offset.coefficient(tiling.row_loop)
            is_tile = stride != 0 and offset.coefficient(tiling.column_loop) == 1
            if is_tile and not address.indirect and not {*offset.axes} & {*kernel.inner}:
                at = ir.Access(writer.buffers[address.buffer], writer.position(offset), self.lanes)
                writer.line(ir.Prefetch(at, tiling.rows, stride))
