"""Whether a graph treats each row of a batch on its own, read from its shapes and indices.

If it does, a batch may be cut into smaller ones, padded, or split among ranks. The number of rows
is a symbol, so a tensor that holds rows has one axis whose size is a multiple of it. Along that
axis, position `(outer * rows + row) * inner + i` belongs to `row`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum

from dslc.ir.affine import Affine
from dslc.ir.composites import expand_composites
from dslc.ir.graph import Graph, Node, symbols_of
from dslc.ir.primitives.call import Result
from dslc.ir.primitives.contract import Contract, Convolve
from dslc.ir.primitives.custom import CustomGradient
from dslc.ir.primitives.elementwise import Cast, Elementwise
from dslc.ir.primitives.fourier import Fourier
from dslc.ir.primitives.indexing import Gather, Scatter
from dslc.ir.primitives.leaves import Fill, Input, Iota
from dslc.ir.primitives.reduce import Reduce
from dslc.ir.primitives.repeat import Carried, Final, Shared
from dslc.ir.primitives.scan import Scan
from dslc.ir.primitives.view import Reshape, View
from dslc.ir.types import Shape, row_major_strides
from dslc.sizes import Size, Symbolic, divide_exactly


class RowsMeet(Exception):
    def __init__(self, node: Node) -> None:
        super().__init__(f"layer {node.layer!r} depends on the other rows of its batch")


class _Special(Enum):
    NO_ROWS = "it has no axis of rows"
    UNIFORM = "it is the same all along that axis"
    ROW_NUMBER = "each row holds its own number, which may only index that row"


_Held = Size | _Special  # a size is the `inner` one


@dataclass(frozen=True)
class RowAxis:
    axis: int
    outer: Size


def row_axes(graph: Graph, rows: Symbolic) -> dict[str, RowAxis | None]:
    """Where each output has its rows, if it has any. Raises RowsMeet if they are not apart."""
    analysis, graph = _Analysis(rows), expand_composites(graph)
    found: dict[str, RowAxis | None] = {}
    for name, held in analysis.outputs(graph, {}).items():
        y = graph.outputs[name]
        if held is _Special.ROW_NUMBER:
            raise RowsMeet(y)
        if (axis := analysis.axis(y)) is None:
            found[name] = None
        else:
            outer = 1 if isinstance(held, _Special) else y.shape[axis] // (rows * held)
            found[name] = RowAxis(axis, outer)
    return found


class _Analysis:
    def __init__(self, rows: Symbolic) -> None:
        self.rows = rows
        self._carried: dict[str, _Held] = {}  # from copy to copy of a repeated block

    def counts_rows(self, attribute: object) -> bool:
        return not self.rows.symbols.isdisjoint(symbols_of(attribute))

    def axis(self, node: Node) -> int | None:
        axes = [axis for axis, size in enumerate(node.shape) if self.counts_rows(size)]
        if not axes:
            return None
        per_row = divide_exactly(node.shape[axes[0]], self.rows)
        if len(axes) > 1 or per_row is None or self.counts_rows(per_row):
            raise RowsMeet(node)
        return axes[0]

    def outputs(self, graph: Graph, inputs: Mapping[str, _Held]) -> dict[str, _Held]:
        held: dict[Node, _Held] = {}
        results: dict[Node, dict[str, _Held]] = {}
        for node in graph.nodes:
            match node.op:
                case Input(name) if name in inputs:
                    held[node] = inputs[name]
                case Scan() as scan:
                    results[node] = self._scan(node, scan, [held[x] for x in node.operands])
                case Result(name) if node.operands[0] in results:
                    held[node] = results[node.operands[0]][name]
                case Carried(_, name):
                    held[node] = self._carried.setdefault(name, held[node.operands[0]])
                case Final(_, name):
                    before = self._carried.get(name, held[node.operands[0]])
                    held[node] = _agreed(node, [before, held[node.operands[0]]])
                    if held[node] != before:  # the next copy is given something else
                        self._carried[name] = held[node]
                        return self.outputs(graph, inputs)
                case _:
                    held[node] = self._node(node, [held[x] for x in node.operands])
        return {name: held[node] for name, node in graph.outputs.items()}

    def _scan(self, node: Node, op: Scan, operands: list[_Held]) -> dict[str, _Held]:
        if self.counts_rows(op.length):
            raise RowsMeet(node)
        inputs = dict(zip(op.names, operands, strict=True))
        while True:  # a state that starts uniform holds rows from the second step on
            outputs = self.outputs(op.body, inputs)
            carried = {name: _agreed(node, [inputs[name], outputs[name]]) for name in op.carries}
            if inputs | carried == inputs:
                return outputs | carried
            inputs |= carried

    def _node(self, node: Node, operands: list[_Held]) -> _Held:
        axis, op = self.axis(node), node.op
        if isinstance(op, CustomGradient | Shared):
            return operands[0]
        if axis is None:
            if self.counts_rows(op) or any(each is not _Special.NO_ROWS for each in operands):
                raise RowsMeet(node)
            return _Special.NO_ROWS
        match op:
            case Input() if node.shape[axis] == self.rows:
                return 1
            case Iota(size) if size == self.rows:
                return _Special.ROW_NUMBER
            case Fill(value) if not self.counts_rows(value):
                return _Special.UNIFORM
            case View() if self._keeps_rows(node, op, axis):
                return _Special.UNIFORM if operands[0] is _Special.NO_ROWS else operands[0]
            case Reshape():
                return self._reshaped(node, axis, operands[0])
            case Cast():
                return operands[0]
            case Elementwise() | Reduce() | Contract():
                return _agreed(node, operands)
            case Convolve() if axis == 0 and operands[1] is _Special.NO_ROWS:
                if not self.counts_rows(op):
                    return _agreed(node, operands)
            case Fourier() if axis < node.ndim - 2:
                return _agreed(node, operands)
            case Gather() | Scatter():
                return self._indexed(node, operands)
        raise RowsMeet(node)

    def _keeps_rows(self, node: Node, op: View, axis: int) -> bool:
        """It takes the rows as they are, or spreads a tensor without any over them."""
        (x,) = node.operands
        source = self.axis(x)
        others = [position for each, position in enumerate(op.index) if each != source]
        if any(axis in position.axes or self.counts_rows(position) for position in others):
            return False
        whole = Affine.along(axis), node.shape[axis]
        return source is None or (op.index[source], x.shape[source]) == whole

    def _reshaped(self, node: Node, axis: int, held: _Held) -> _Held:
        (x,) = node.operands
        source = self.axis(x)
        assert source is not None
        if held is _Special.UNIFORM and isinstance(x.op, Fill):
            return held
        inner = x.shape[source] // self.rows if isinstance(held, _Special) else held
        moved = divide_exactly(inner * _stride(x.shape, source), _stride(node.shape, axis))
        if moved is None or divide_exactly(node.shape[axis], self.rows * moved) is None:
            raise RowsMeet(node)
        if held is _Special.ROW_NUMBER and node.shape[axis] != self.rows:
            raise RowsMeet(node)
        return held if held is _Special.ROW_NUMBER else moved

    def _indexed(self, node: Node, operands: list[_Held]) -> _Held:
        """The axis of rows may be indexed, but only with each row's own number."""
        first_index = 2 if isinstance(node.op, Scatter) else 1
        values, indices = operands[:first_index], operands[first_index:]
        table = node.operands[0]
        axis = self.axis(table)
        if axis is not None and axis < len(indices):
            if indices[axis] is not _Special.ROW_NUMBER or table.shape[axis] != self.rows:
                raise RowsMeet(node)
            indices[axis] = 1
        return _agreed(node, [*values, *indices])


def _stride(shape: Shape, axis: int) -> Size:
    return row_major_strides(shape)[axis]


def _agreed(node: Node, operands: Iterable[_Held]) -> _Held:
    """What a node holds that combines these operands row by row."""
    kinds = set(operands) - {_Special.NO_ROWS}
    inner = kinds - {_Special.UNIFORM}
    if len(inner) > 1 or _Special.ROW_NUMBER in inner:
        raise RowsMeet(node)
    return next(iter(inner or kinds), _Special.NO_ROWS)
