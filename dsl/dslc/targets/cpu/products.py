"""A tiled matrix product, with its epilogue.

The right operand is cut into panels as wide as a tile, and those are grouped into blocks that stay
in cache. Each strip of rows then meets each panel of a block. Threads share either the strips of
every block, or the pairs of a block and a strip; those of one block are neighbours, so that a
thread packs a block once.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

from dslc.ir.affine import Affine
from dslc.ir.types import row_major_strides
from dslc.kernels.kernel import Address
from dslc.kernels.product import Product
from dslc.kernels.sizing import estimated
from dslc.sizes import Size, at_most, ceil_div, operand
from dslc.targets.cpu.sharing import Work, digits_of_task, shared_prefix
from dslc.targets.cpu.tiling import Tiling
from dslc.targets.cpu.writer import Writer
from dslc.targets.writer import element_name

PREFETCH_BYTES = 400_000  # a kernel that moves less finds its operands in cache

Level = tuple[str, Size]  # a loop's counter, and its count


def write_product(writer: Writer, product: Product, tiling: Tiling) -> Work:
    return _Product(writer, product, tiling).write()


class _Product:
    def __init__(self, writer: Writer, product: Product, tiling: Tiling) -> None:
        self.writer, self.product, self.tiling = writer, product, tiling
        self.kernel = writer.kernel
        self.dtype = self.kernel.values[product.value].dtype
        self.height = self.kernel.sizes[tiling.row_loop]
        self.columns = self.kernel.sizes[tiling.column_loop]
        self.panels = ceil_div(self.columns, tiling.width)
        self.depth = self.kernel.extent(tiling.depth_loops)
        self.segment = self._count(tiling.depth_loops[-1])  # what one `multiply` covers
        self.typical = estimated(self.kernel)
        writer.vector_loop, writer.width = tiling.column_loop, tiling.width

    def write(self) -> Work:
        writer, product, tiling = self.writer, self.product, self.tiling
        of_block = self._levels([*product.batch, *product.columns[:-1]])
        of_block += [("block", tiling.blocks)] * (tiling.blocks > 1)
        of_strip = self._levels([loop for loop in product.rows if loop != tiling.row_loop])
        of_strip.append(("strip", ceil_div(self.height, tiling.rows)))
        private, of_block = ([], of_block) if tiling.shares_blocks else (of_block, [])
        levels = of_block + of_strip
        counts = [count for _, count in levels]
        shared = max(shared_prefix(counts), len(of_block))
        tasks, strips = math.prod(counts[:shared]), math.prod(counts[len(of_block) : shared])
        repacks = bool(of_block) and tiling.packs_right and strips != 1

        self._reserve_scratch()
        if repacks:
            writer.line("packed = -1")
        with self._nest(private):
            if not of_block:
                self._pack_right()
            task = levels[0][0] if shared == 1 else "task"
            with writer.block(f"for {task} in share(team, {tasks})"):
                for (name, _), digit in zip(levels, digits_of_task(counts[:shared]), strict=False):
                    if name != task:
                        writer.line(f"{name} = {digit}")
                if repacks:
                    with writer.block(f"if packed != task // {operand(strips)}"):
                        writer.line(f"packed = task // {operand(strips)}")
                        self._pack_right()
                elif of_block:
                    self._pack_right()
                known = {*self.kernel.outer} - {tiling.row_loop, tiling.column_loop}
                with self._nest(levels[shared:]), writer.block("", *known):
                    self._strip()
        epilogue = self.typical.cost - 2 * math.prod(self.typical.sizes)
        return Work(tasks, tiling.cycles + epilogue / tiling.width)

    def _levels(self, loops: Sequence[int]) -> list[Level]:
        return [(self.writer.counters[loop], self.kernel.sizes[loop]) for loop in loops]

    def _count(self, loop: int) -> str:
        """How far one of the depth's loops runs."""
        size, ragged = self.kernel.sizes[loop], self.product.ragged
        if ragged and ragged.loop == loop:
            return f"min({size}, {ragged.limit.format(self.writer.counters)})"
        return str(size)

    def _segments(self) -> AbstractContextManager[None]:
        loops = self.tiling.depth_loops[:-1]
        return self._nest([(self.writer.counters[loop], self._count(loop)) for loop in loops])

    @contextmanager
    def _nest(self, levels: Sequence[tuple[str, Size | str]]) -> Iterator[None]:
        with ExitStack() as stack:
            for counter, count in levels:
                stack.enter_context(self.writer.block(f"for {counter} in range({count})"))
            yield

    def _reserve_scratch(self) -> None:
        tiling = self.tiling
        if tiling.packs_right:
            count = ceil_div(self.panels, tiling.blocks) * self.depth * tiling.width
            self.writer.scratch("panels", self.dtype, count)
        if tiling.packs_left:
            self.writer.scratch("strip_rows", self.dtype, self.depth * tiling.rows)

    @contextmanager
    def _each_panel(self) -> Iterator[None]:
        writer, tiling = self.writer, self.tiling
        counter = writer.counters[tiling.column_loop]
        count, number = str(self.panels), "panel"
        if tiling.blocks > 1:
            writer.line(f"first = block * {operand(self.panels)} // {tiling.blocks}")
            count = f"(block + 1) * {operand(self.panels)} // {tiling.blocks} - first"
            number = "(first + panel)"
        is_single = self.panels == 1
        with writer.block("" if is_single else f"for panel in range({count})", tiling.column_loop):
            writer.line(f"{counter} = {0 if is_single else f'{number} * {tiling.width}'}")
            writer.span(tiling.column_loop)
            yield

    def _along_depth(self, address: Address, counters: Sequence[str]) -> str:
        """The buffer, the offset, and the step along the depth."""
        last = self.tiling.depth_loops[-1]
        start = address.offset.without([last]).format(counters)
        return f"{self.writer.buffers[address.buffer]}, {start}, {address.offset.coefficient(last)}"

    def _in_panels(self) -> str:
        """The packed panels, and where the current segment of the depth starts in them."""
        loops, panel = self.tiling.depth_loops, len(self.kernel.sizes)
        strides = row_major_strides((self.panels, *(self.kernel.sizes[k] for k in loops)))
        start = Affine.dot(map(Affine.along, [panel, *loops[:-1]]), strides[:-1])
        start = start.without([panel] if self.panels == 1 else [])
        return f"panels, {(start * self.tiling.width).format([*self.writer.counters, 'panel'])}"

    def _pack_right(self) -> None:
        if not self.tiling.packs_right:
            return
        right = self.product.right
        source = self._along_depth(right, self.writer.counters)
        stride = right.offset.coefficient(self.tiling.column_loop)
        with self._each_panel(), self._segments():
            self.writer.line(
                f"pack({self._in_panels()}, {source}, {stride}, lanes, {self.segment})"
            )

    def _strip(self) -> None:
        writer, product, tiling, rows = self.writer, self.product, self.tiling, self.tiling.rows
        # A last tile that would stick out moves up instead, and stores only its own rows.
        start, last = f"strip * {rows}", self.height - rows
        top = start + f" if {start} < {last} else {last}" * (last % rows != 0)
        may_be_short = last % rows != 0 and not at_most(0, last)
        writer.line(f"top = max(0, {top})" if may_be_short else f"top = {top}")
        in_use = f"min({rows}, {self.height})" if may_be_short else str(rows)
        at_top = ["top" if n == tiling.row_loop else name for n, name in enumerate(writer.counters)]
        stride = product.left.offset.coefficient(tiling.row_loop)
        left = f"{self._along_depth(product.left, at_top)}, {stride}"
        right = self._along_depth(product.right, writer.counters)
        if tiling.packs_left:
            writer.line(f"pack(strip_rows, 0, {left}, span(0, {in_use}, {rows}), {self.segment})")
            left = f"strip_rows, 0, {rows}, 1"
        if tiling.packs_right:
            right = f"{self._in_panels()}, {tiling.width}"
        with self._each_panel():
            self._prefetch_epilogue(at_top)
            writer.line(f"sums = tile({element_name(self.dtype)}, {rows}, lanes)")
            fewer = f", {in_use}" * (may_be_short and not tiling.packs_left)
            with self._segments():
                writer.line(f"sums = multiply(sums, {left}, {right}, lanes, {self.segment}{fewer})")
            writer.line("done = spill(sums)")
            row = writer.counters[tiling.row_loop]
            with writer.block(f"for {row} in range({start}, top + {in_use})", tiling.row_loop):
                writer.define(product.value, f"load(done, ({row} - top) * {tiling.width}, lanes)")
                writer.stores(self.kernel.stores)

    def _prefetch_epilogue(self, at_top: Sequence[str]) -> None:
        """What the epilogue touches can come from memory while the tile is being multiplied."""
        kernel, tiling = self.kernel, self.tiling
        if self.typical.bytes_moved < PREFETCH_BYTES:
            return
        for address in dict.fromkeys(kernel.addresses):
            offset = address.offset
            stride = offset.coefficient(tiling.row_loop)
            is_tile = stride != 0 and offset.coefficient(tiling.column_loop) == 1
            if is_tile and not address.indirect and not {*offset.axes} & {*kernel.inner}:
                place = f"{self.writer.buffers[address.buffer]}, {offset.format(at_top)}"
                self.writer.line(f"prefetch({place}, {tiling.rows}, {stride}, lanes)")
