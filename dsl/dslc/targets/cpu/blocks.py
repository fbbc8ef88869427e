"""Small matrices in a thread's scratch, and their products: the stuff of a blockwise algorithm.

A block has room for whole tiles, so no product has a ragged edge. What lies past the rows and
columns in use is computed with them, and never read into a result.
"""

from dataclasses import dataclass, replace
from functools import cache

from dslc.ir.types import DType
from dslc.sizes import Size, ceil_div
from dslc.targets.cpu import loops as ir
from dslc.targets.cpu.indices import Counter, Index
from dslc.targets.cpu.machine import Machine
from dslc.targets.cpu.writer import Writer
from dslc.targets.identifiers import Identifiers


def round_up(size: Size, step: int) -> Size:
    return ceil_div(size, step) * step


@dataclass(frozen=True)
class Block:
    buffer: ir.Buffer
    row_stride: int
    column_stride: int = 1

    @property
    def transposed(self) -> "Block":
        return replace(self, row_stride=self.column_stride, column_stride=self.row_stride)

    def offset(self, row: Index, column: Index) -> Index:
        return row * self.row_stride + column * self.column_stride

    def at(self, row: Index, column: Index, lanes: ir.Lanes | None = None) -> ir.Access:
        return ir.Access(self.buffer, self.offset(row, column), lanes)


class Blocks:
    """A tile is `rows` by two registers. Other work takes `step` lanes at a time."""

    def __init__(self, writer: Writer, names: Identifiers, dtype: DType, machine: Machine) -> None:
        self.writer, self.dtype = writer, dtype
        self.name = cache(lambda words: names.fresh(words, "value"))
        self.register = machine.lanes(dtype.itemsize)
        self.rows, self.width = 8 if machine.vector_registers >= 32 else 6, 2 * self.register
        self.step = self.width if machine.splits_vectors else self.register
        self.whole = {
            width: writer.lanes_along(width, width, self.name(f"all {width}"))
            for width in (self.register, self.width)
        }

    def width_for(self, columns: int) -> int:
        """Of the tiles that cover so many columns."""
        return self.register if columns <= self.register else self.width

    def lanes_for(self, columns: int) -> ir.Lanes:
        return self.whole[min(self.step, self.width_for(columns))]

    def allocate(self, words: str, rows: int, columns: int, both_ways: bool = False) -> Block:
        """It starts as zeros. With `both_ways`, a product may read it transposed."""
        stride = round_up(columns, self.rows) if both_ways else columns
        stride = round_up(stride, self.width_for(columns))
        count = (round_up(rows, self.rows) if rows > 1 else 1) * stride
        block = Block(self.writer.allocate(self.name(words), self.dtype, count), stride)
        self.clear(block)
        return block

    def clear(self, block: Block) -> None:
        self.writer.line(ir.Clear(block.buffer, self.writer.scratch[block.buffer]))

    def constant(self, number: float, width: int = 1) -> ir.Constant:
        return ir.Constant(number, self.dtype, width)

    def apply(self, function: str, *operands: ir.Value) -> ir.Value:
        return ir.Call(function, operands, self.dtype)

    def let(self, words: str, value: ir.Value) -> ir.Variable:
        self.writer.line(ir.Assign(variable := self.variable(words, value), value))
        return variable

    def variable(self, words: str, like: ir.Value) -> ir.Variable:
        return ir.Variable(self.name(words), like.dtype, like.width)

    def write(self, access: ir.Access, value: ir.Value) -> None:
        self.writer.line(ir.Write(access, value))

    def pack(self, panels: Block, source: Block, rows: Index, depth: int) -> Block:
        """The transpose of `source`, in panels, which can only be a product's right operand."""
        with self.writer.loop("top", rows, step=self.width) as top:
            operand = ir.Operand(source.buffer, source.offset(top, 0), 1, source.row_stride)
            self.writer.line(
                ir.Pack(panels.buffer, top * depth, operand, self.whole[self.width], depth)
            )
        return Block(panels.buffer, self.width, depth)

    def multiply(
        self,
        result: Block,
        left: Block,
        right: Block,
        shape: tuple[Index, Index, Index],
        adds: bool = False,
    ) -> None:
        """`result = left @ right`, or `+=`. The shape is the rows, the columns and the depth."""
        (rows, columns, depth), width = shape, self.width_for(result.row_stride)
        tile = ir.Tile(self.dtype, self.rows, self.whole[width])
        top, first = Counter("top"), Counter("left")
        a = ir.Operand(left.buffer, left.offset(top, 0), left.column_stride, left.row_stride)
        b = ir.Operand(right.buffer, right.offset(0, first), right.row_stride)
        target = ir.Operand(result.buffer, result.offset(top, first), result.row_stride)
        body: list[ir.Statement] = [tile, ir.Multiply(tile, a, b, depth, self.rows)]
        body.append(ir.Unload(tile, target, adds))
        self.writer.line(ir.For(first, 0, columns, width, [ir.For(top, 0, rows, self.rows, body)]))
