"""From a fused piece of a graph to a kernel."""

from collections.abc import Mapping

from dslc.ir import Node, TensorType
from dslc.ir.affine import Affine
from dslc.ir.primitives.call import Fused
from dslc.ir.primitives.contract import Contract
from dslc.ir.primitives.elementwise import Cast, Elementwise
from dslc.ir.primitives.indexing import Gather, Scatter
from dslc.ir.primitives.leaves import Fill, Input, Iota
from dslc.ir.primitives.packed import Bitcast, PackedContract
from dslc.ir.primitives.reduce import Reduce
from dslc.ir.primitives.view import View
from dslc.ir.types import BOOL, INT32, DType, row_major_strides
from dslc.kernels.coalescing import coalesce_loops
from dslc.kernels.kernel import (
    Address,
    Apply,
    Kernel,
    Literal,
    Load,
    Position,
    Reduction,
    Store,
    Value,
    ValueId,
)
from dslc.passes.access import Index, operand_indices
from dslc.sizes import at_most, below


def copy_kernel(tensor: TensorType) -> Kernel:
    sizes, offset = ((tensor.size,), Affine.along(0)) if tensor.size != 1 else ((), Affine())
    load = Load(tensor.dtype, Address(0, offset))
    return Kernel((tensor.dtype,) * 2, sizes, (), (load,), (Store(Address(1, offset), 0),))


def build_kernel(op: Fused, memory_of: Mapping[str, str]) -> tuple[Kernel, list[str]]:
    """The kernel, and a name for each buffer. Names with the same `memory_of` share one."""
    builder = Builder(op, memory_of)
    outputs = zip(op.body.outputs.items(), op.indices, strict=True)
    computed = [(name, y, index, builder.stored(y, index)) for (name, y), index in outputs]
    stores = tuple(builder.store(*each) for each in computed)
    dtypes = tuple(builder.buffers.values())
    kernel = Kernel(dtypes, op.sizes, op.inner, tuple(builder.values), stores)
    return coalesce_loops(kernel), [name for name, _ in builder.buffers]


class Builder:
    def __init__(self, op: Fused, memory_of: Mapping[str, str]) -> None:
        self.op, self.memory_of = op, memory_of
        self.buffers: dict[tuple[str, DType], DType] = {}  # by name, and what they are read as
        self.values: dict[Value, ValueId] = {}
        self._evaluated: dict[tuple[Node, Index, ValueId | None], ValueId] = {}

    def stored(self, node: Node, index: Index) -> ValueId:
        return self._at(node.operands[1] if isinstance(node.op, Scatter) else node, index, None)

    def store(self, name: str, node: Node, index: Index, value: ValueId) -> Store:
        if not isinstance(node.op, Scatter):
            return Store(self._address(name, node.type, [], index), value)
        rank = node.operands[2].ndim
        rows = [self._at(x, index[:rank], None) for x in node.operands[2:]]
        combine = None if node.op.function == "set" else node.op.function
        return Store(self._address(name, node.type, rows, index[rank:]), value, combine)

    def add(self, value: Value) -> ValueId:
        return self.values.setdefault(value, len(self.values))

    def _address(
        self,
        name: str,
        tensor: TensorType,
        rows: list[ValueId],
        rest: Index,
        held: DType | None = None,
    ) -> Address:
        key = self.memory_of[name], tensor.dtype
        self.buffers.setdefault(key, tensor.dtype if held is None else held)
        buffer = list(self.buffers).index(key)
        strides = row_major_strides(tensor.shape)
        indirect = tuple(zip(rows, strides, strict=False))
        return Address(buffer, Affine.dot(rest, strides[len(rows) :]), indirect)

    def _at(self, node: Node, index: Index, guard: ValueId | None) -> ValueId:
        """One element of a node. Where `guard` is false, the index may be outside it."""
        key = node, index, guard
        if key not in self._evaluated:
            self._evaluated[key] = self._evaluate(node, index, guard)
        return self._evaluated[key]

    def _evaluate(self, node: Node, index: Index, guard: ValueId | None) -> ValueId:
        places = operand_indices(node, index, self.op.inner)
        if isinstance(node.op, View):
            assert places[0] is not None
            return self._view(node, node.op, places[0], guard)
        pairs = zip(node.operands, places, strict=True)
        operands = tuple(self._at(x, place, guard) for x, place in pairs if place is not None)
        dtype = node.dtype
        match node.op:
            case Fill(number):
                return self.add(Literal(dtype, number))
            case Iota():
                return self.add(Position(dtype, index[0]))
            case Input(name):
                return self.add(Load(dtype, self._address(name, node.type, [], index), guard))
            case Bitcast():
                (stored,) = node.operands
                assert isinstance(stored.op, Input)
                address = self._address(stored.op.name, node.type, [], index, stored.dtype)
                return self.add(Load(dtype, address, guard))
            case Gather():
                table, rest = node.operands[0], index[node.operands[1].ndim :]
                assert isinstance(table.op, Input)
                address = self._address(table.op.name, table.type, list(operands), rest)
                return self.add(Load(dtype, address, guard))
            case Elementwise(function):
                return self.add(Apply(dtype, function, operands))
            case Cast():
                return self.add(Apply(dtype, "cast", operands))
            case Reduce(function):
                return self.add(Reduction(dtype, function, operands[0]))
            case Contract() as op:
                term = Apply(dtype, op.dot if isinstance(op, PackedContract) else "mul", operands)
                return self.add(Reduction(dtype, "add", self.add(term)))
        raise AssertionError(f"{node} cannot be part of a kernel")

    def _view(self, node: Node, op: View, index: Index, guard: ValueId | None) -> ValueId:
        (x,) = node.operands
        tests = []
        for own, position, size in zip(op.index, index, x.shape, strict=True):
            low, high = position.bounds(self.op.sizes)
            if own.stays_below(size, op.shape):
                continue
            if below(high, 0) or at_most(size, low):
                return self.add(Literal(node.dtype, op.fill))
            if not at_most(0, low):
                tests.append(self._less(Literal(INT32, -1), Position(INT32, position)))
            if not below(high, size):
                tests.append(self._less(Position(INT32, position), Literal(INT32, size)))
        if not tests:
            return self._at(x, index, guard)
        inside = self._all(tests)
        value = self._at(x, index, inside if guard is None else self._all([guard, inside]))
        if op.fill == 0 and self._is_loaded(value):
            return value
        fill = self.add(Literal(node.dtype, op.fill))
        return self.add(Apply(node.dtype, "where", (inside, value, fill)))

    def _is_loaded(self, value: ValueId) -> bool:
        """Then it is 0 where its guard is false."""
        match list(self.values)[value]:
            case Apply(_, "cast", (operand,)):
                return self._is_loaded(operand)
            case other:
                return isinstance(other, Load)

    def _less(self, a: Value, b: Value) -> ValueId:
        return self.add(Apply(BOOL, "less", (self.add(a), self.add(b))))

    def _all(self, tests: list[ValueId]) -> ValueId:
        result, *rest = tests
        for test in rest:
            result = self.add(Apply(BOOL, "logical_and", (result, test)))
        return result
