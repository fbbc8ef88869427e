"""A matrix product through shared memory, with its epilogue.

Rows, columns and depth are each several loops, flattened. A thread works out the place in memory of
each element that it copies, so a convolution is the same code, and its patches are never stored.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from dslc.kernels.kernel import Address, Apply, Reduction, ValueId
from dslc.kernels.product import Product, find_product
from dslc.sizes import Size, ceil_div, estimate
from dslc.targets.cuda.rows import write_rows
from dslc.targets.cuda.tiling import Tiling, choose_tiling
from dslc.targets.cuda.writer import Writer, bound_check, literal
from dslc_runtime.cuda.language import PADDING


def write_nest(writer: Writer) -> None:
    """As a tiled product if it is one, and else as rows."""
    kernel = writer.kernel
    product = find_product(kernel)
    if product is not None:
        loops = product.batch, product.rows, product.columns, kernel.inner
        batch, height, width, depth = (estimate(kernel.extent(writer.open_loops(x))) for x in loops)
        dtype = kernel.values[product.value].dtype
        if tiling := choose_tiling(writer.function, dtype, batch, height, width, depth):
            _Product(writer, product, tiling).write()
            return
    write_rows(writer)


@dataclass(frozen=True)
class _Side:
    """The rows or the columns of the result, with the operand that moves along them."""

    value: ValueId
    address: Address
    loops: list[int]
    size: Size
    tile: int
    corner: str  # the variable for the tile's first position
    within: str  # and for a position in the tile
    panel: int  # where its panel starts

    @property
    def tiles(self) -> Size:
        return ceil_div(self.size, self.tile)

    @property
    def position(self) -> str:
        return f"{self.corner} * {self.tile} + " * (self.tiles != 1) + self.within

    @property
    def inside(self) -> list[str]:
        return bound_check(self.position, self.size, self.tile)


class _Product:
    def __init__(self, writer: Writer, product: Product, tiling: Tiling) -> None:
        self.writer, self.product, self.tiling = writer, product, tiling
        kernel = writer.kernel
        total = kernel.values[product.value]
        assert isinstance(total, Reduction)
        term = kernel.values[total.operand]
        assert isinstance(term, Apply)
        left, right = sorted(term.operands, key=lambda x: product.columns[0] in kernel.loops_of[x])

        rows, columns = writer.open_loops(product.rows), writer.open_loops(product.columns)
        height, width, middle = kernel.extent(rows), kernel.extent(columns), tiling.right_panel
        self.sides = (
            _Side(left, product.left, rows, height, tiling.rows, "top", "row", 0),
            _Side(right, product.right, columns, width, tiling.columns, "left", "column", middle),
        )
        larger = max(self.sides, key=lambda side: estimate(side.size)).address.offset
        self.inner = sorted(kernel.inner, key=lambda loop: -abs(estimate(larger.coefficient(loop))))
        self.depth, self.dtype = kernel.extent(self.inner), total.dtype
        self.scratch = writer.function.scratch(self.dtype, tiling.scratch)
        self.tile = f"{self.scratch}, {tiling.rows}, {tiling.columns}"
        self.suffix = "_tf32" * tiling.tf32
        writer.function.threads = tiling.threads

    def write(self) -> None:
        writer, tiling = self.writer, self.tiling
        batch = writer.open_loops(self.product.batch)
        count = writer.kernel.extent(batch) * self.sides[0].tiles * self.sides[1].tiles
        with writer.turns(count) as turn:
            corners = [(x.corner, x.tiles) for x in self.sides if x.tiles != 1]
            writer.unravel(turn, writer.axes(batch) + corners)
            with writer.block("", *batch):
                sums = tiling.rows * tiling.columns // tiling.threads
                writer.line(f"sums = tile({self.dtype}, {sums})")
                steps = ceil_div(self.depth, tiling.depth)
                self._sum_at_once() if steps == 1 else self._sum_in_steps()
                writer.line(f"spill{self.suffix}(sums, {self.tile})")
                writer.line("barrier()")
                self._epilogue()
                if turn == "turn":
                    writer.line("barrier()")

    def _sum_at_once(self) -> None:
        for side in self.sides:
            with self._each_element(side):
                self._fetch(side, self._in_panel(side), "deep")
        self.writer.line("barrier()")
        self._multiply()

    def _sum_in_steps(self) -> None:
        """The next panels are on their way to registers while these are multiplied."""
        writer, step = self.writer, self.tiling.depth
        left, right = (self._rounds(side) for side in self.sides)
        slots = [_slot(0, left), _slot(left, right)]
        writer.line(f"ahead = registers({self.dtype}, {left + right})")
        with writer.block(f"for start in range(0, {self.depth + step}, {step})"):
            with writer.block(f"if start < {self.depth}"):
                for side, slot in zip(self.sides, slots, strict=True):
                    with self._each_element(side):
                        self._fetch(side, slot, "start + deep")
            with writer.block("if start > 0"):
                self._multiply()
            with writer.block(f"if start < {self.depth}"):
                for side, slot in zip(self.sides, slots, strict=True):
                    with self._each_element(side):
                        writer.line(f"{self._in_panel(side)} = {slot}")
                writer.line("barrier()")

    def _multiply(self) -> None:
        self.writer.line(f"sums = multiply{self.suffix}(sums, {self.tile}, {self.tiling.depth})")
        self.writer.line("barrier()")

    def _rounds(self, side: _Side) -> int:
        return -(-side.tile * self.tiling.depth // self.tiling.threads)

    def _in_panel(self, side: _Side) -> str:
        start = f"{side.panel} + " * bool(side.panel)
        return f"{self.scratch}[{start}deep * {side.tile + PADDING} + {side.within}]"

    @contextmanager
    def _each_element(self, side: _Side) -> Iterator[None]:
        """Of a panel, with neighbouring threads on neighbouring elements of the operand."""
        axes = [(side.within, side.tile), ("deep", self.tiling.depth)]
        if _innermost_stride(side.address, side.loops) < _innermost_stride(
            side.address, self.inner
        ):
            axes.reverse()
        count = side.tile * self.tiling.depth
        with self.writer.spread(count, "thread", self.tiling.threads) as inside:
            self.writer.unravel("place", axes)
            with self.writer.only_if(inside):
                yield

    def _fetch(self, side: _Side, target: str, deep: str) -> None:
        """Past the operand's edges a panel holds zeros."""
        writer = self.writer
        inside = side.inside + bound_check(deep, self.depth, self.tiling.depth)
        if inside:
            writer.line(f"{target} = {literal(0, self.dtype)}")
        writer.unravel(side.position, writer.axes(side.loops))
        writer.unravel(deep, writer.axes(self.inner))
        with writer.only_if(inside, *side.loops, *self.inner):
            writer.line(f"{target} = {writer.value(side.value)}")

    def _epilogue(self) -> None:
        writer, tiling, (rows, columns) = self.writer, self.tiling, self.sides
        with writer.spread(tiling.rows * tiling.columns, "thread", tiling.threads):
            writer.unravel("place", [(side.within, side.tile) for side in self.sides])
            for side in self.sides:
                writer.unravel(side.position, writer.axes(side.loops))
            with writer.only_if(rows.inside + columns.inside, *rows.loops, *columns.loops):
                writer.define(self.product.value, f"{self.scratch}[place]")
                writer.stores(writer.kernel.stores)


def _slot(first: int, rounds: int) -> str:
    return f"ahead[{first if rounds == 1 else f'{first} + n' if first else 'n'}]"


def _innermost_stride(address: Address, loops: Sequence[int]) -> int:
    return abs(estimate(address.offset.coefficient(loops[-1])))
