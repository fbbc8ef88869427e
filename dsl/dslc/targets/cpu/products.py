"""A tiled matrix product, with its epilogue.

A task is one strip of rows against one block of panels. Tasks that share a block are neighbours, so
a thread packs each block that it meets once.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from dslc.ir.affine import Affine
from dslc.ir.types import row_major_strides
from dslc.kernels.product import Product
from dslc.targets.cpu.sharing import Work, digits_of_task, shared_prefix
from dslc.targets.cpu.tiling import Tiling
from dslc.targets.cpu.writer import Writer
from dslc.targets.writer import element_name

PREFETCH_BYTES = 1_000_000  # a kernel that moves less finds its operands in cache


def write_product(writer: Writer, product: Product, tiling: Tiling) -> Work:
    return _Product(writer, product, tiling).write()


class _Product:
    def __init__(self, writer: Writer, product: Product, tiling: Tiling) -> None:
        self.writer, self.product, self.tiling = writer, product, tiling
        self.sizes = writer.kernel.sizes
        self.dtype = element_name(writer.kernel.values[product.value].dtype)
        self.height, self.columns = self.sizes[tiling.row_loop], self.sizes[tiling.column_loop]
        self.panels = -(-self.columns // tiling.width)
        self.depth = writer.kernel.extent(tiling.depth_loops)
        writer.vector_loop, writer.width = tiling.column_loop, tiling.width

    def write(self) -> Work:
        writer, product, tiling = self.writer, self.product, self.tiling
        # The levels of the nest, as (counter, count): those that choose a block, and then a strip.
        of_block = [self._level(loop) for loop in (*product.batch, *product.columns[:-1])]
        of_block += [("block", tiling.blocks)] * (tiling.blocks > 1)
        of_strip = [self._level(loop) for loop in product.rows if loop != tiling.row_loop]
        of_strip.append(("strip", -(-self.height // tiling.rows)))
        levels = of_block + of_strip
        counts = [count for _, count in levels]
        shared = max(shared_prefix(counts), len(of_block))
        tasks = math.prod(counts[:shared])
        epilogue = (writer.kernel.cost - 2 * math.prod(self.sizes)) / 16

        self._reserve_scratch()
        if not of_block:
            self._pack_right()
        elif tiling.packs_right and shared > len(of_block):
            writer.line("packed = -1")
        others = [
            loop
            for loop in writer.kernel.outer
            if loop not in (tiling.row_loop, tiling.column_loop)
        ]
        with writer.block(f"for task in share(team, {tasks})"), ExitStack() as stack:
            for (counter, _), digit in zip(levels, digits_of_task(counts[:shared]), strict=False):
                writer.line(f"{counter} = {digit}")
            if of_block and tiling.packs_right and shared > len(of_block):
                strips = math.prod(counts[len(of_block) : shared])
                with writer.block(f"if packed != task // {strips}"):
                    writer.line(f"packed = task // {strips}")
                    self._pack_right()
            elif of_block:
                self._pack_right()
            for counter, count in levels[shared:]:
                stack.enter_context(writer.block(f"for {counter} in range({count})"))
            with writer.block("", *others):
                self._strip()
        return Work(tasks, tiling.cycles + epilogue)

    def _level(self, loop: int) -> tuple[str, int]:
        return self.writer.counters[loop], self.sizes[loop]

    def _reserve_scratch(self) -> None:
        tiling = self.tiling
        if tiling.packs_right:
            count = -(-self.panels // tiling.blocks) * self.depth * tiling.width
            self.writer.line(f"panels = scratch({self.dtype}, {count})")
        if tiling.packs_left:
            self.writer.line(f"strip_rows = scratch({self.dtype}, {self.depth * tiling.rows})")

    @contextmanager
    def _each_panel(self) -> Iterator[None]:
        tiling, counter = self.tiling, self.writer.counters[self.tiling.column_loop]
        count, first = str(self.panels), "panel"
        if tiling.blocks > 1:
            self.writer.line(f"first = block * {self.panels} // {tiling.blocks}")
            count, first = (
                f"(block + 1) * {self.panels} // {tiling.blocks} - first",
                "(first + panel)",
            )
        with self.writer.block(f"for panel in range({count})", tiling.column_loop):
            self.writer.line(f"{counter} = {first} * {tiling.width}")
            self.writer.line(f"lanes = span({counter}, {self.columns}, {tiling.width})")
            yield

    @contextmanager
    def _outer_depth(self) -> Iterator[None]:
        with ExitStack() as stack:
            for loop in self.tiling.depth_loops[:-1]:
                counter, size = self._level(loop)
                stack.enter_context(self.writer.block(f"for {counter} in range({size})"))
            yield

    def _operand(self, buffer: int, offset: Affine, counters: Sequence[str]) -> str:
        """The buffer, the offset and the step along the depth."""
        last = self.tiling.depth_loops[-1]
        start = offset.without([last]).format(counters)
        return f"{self.writer.buffers[buffer]}, {start}, {offset.coefficient(last)}"

    def _in_panels(self) -> str:
        """Where the current stretch of the depth starts, among the packed panels."""
        loops, width = self.tiling.depth_loops, self.tiling.width
        strides = row_major_strides(tuple(self.sizes[loop] for loop in loops))
        start = Affine.dot(map(Affine.along, loops[:-1]), strides[:-1]) * width
        panel = len(self.sizes)
        return (start + Affine.along(panel) * (self.depth * width)).format(
            [*self.writer.counters, "panel"]
        )

    def _pack_right(self) -> None:
        if not self.tiling.packs_right:
            return
        right = self.product.right
        source = self._operand(right.buffer, right.offset, self.writer.counters)
        stride = right.offset.coefficient(self.tiling.column_loop)
        depth = self.sizes[self.tiling.depth_loops[-1]]
        with self._each_panel(), self._outer_depth():
            self.writer.line(
                f"pack(panels, {self._in_panels()}, {source}, {stride}, lanes, {depth})"
            )

    def _prefetch_epilogue(self, at_top: Sequence[str]) -> None:
        """What the epilogue touches can come from memory while the tile is being multiplied."""
        kernel, tiling = self.writer.kernel, self.tiling
        if kernel.bytes_moved < PREFETCH_BYTES:
            return
        for address in dict.fromkeys(kernel.addresses):
            offset = address.offset
            stride = offset.coefficient(tiling.row_loop)
            is_tile = stride and offset.coefficient(tiling.column_loop) == 1
            if is_tile and not address.indirect and not {*offset.axes} & {*kernel.inner}:
                place = f"{self.writer.buffers[address.buffer]}, {offset.format(at_top)}"
                self.writer.line(f"prefetch({place}, {tiling.rows}, {stride}, lanes)")

    def _strip(self) -> None:
        writer, tiling, (left, right) = (
            self.writer,
            self.tiling,
            (self.product.left, self.product.right),
        )
        rows, depth = tiling.rows, self.sizes[tiling.depth_loops[-1]]
        start = f"strip * {rows}"
        if (
            self.height % rows
        ):  # the last tile overlaps the one before, and stores only its own rows
            last = self.height - rows
            writer.line(f"top = {start} if {start} < {last} else {last}")
        else:
            writer.line(f"top = {start}")
        at_top = ["top" if n == tiling.row_loop else name for n, name in enumerate(writer.counters)]
        a = f"{self._operand(left.buffer, left.offset, at_top)}, {left.offset.coefficient(tiling.row_loop)}"
        if tiling.packs_left:
            writer.line(f"pack(strip_rows, 0, {a}, span(0, {rows}, {rows}), {depth})")
            a = f"strip_rows, 0, {rows}, 1"
        b = self._operand(right.buffer, right.offset, writer.counters)
        if tiling.packs_right:
            b = f"panels, {self._in_panels()}, {tiling.width}"
        with self._each_panel():
            self._prefetch_epilogue(at_top)
            writer.line(f"sums = tile({self.dtype}, {rows}, lanes)")
            with self._outer_depth():
                writer.line(f"sums = multiply(sums, {a}, {b}, lanes, {depth})")
            writer.line("done = spill(sums)")
            row = writer.counters[tiling.row_loop]
            with writer.block(f"for {row} in range({start}, top + {rows})", tiling.row_loop):
                writer.define(
                    self.product.value, f"load(done, ({row} - top) * {tiling.width}, lanes)"
                )
                writer.stores(writer.kernel.stores)
