"""Writes a kernel's values, stores and loops in the loop IR."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from dslc.ir.affine import Affine
from dslc.ir.primitives.packed import DOTS
from dslc.ir.types import BOOL, INT32, INT64, DType
from dslc.kernels.kernel import (
    Address,
    Apply,
    Kernel,
    Literal,
    Load,
    Position,
    Reduction,
    Store,
    ValueId,
    operands_of,
)
from dslc.sizes import Size, Symbolic, at_most, divide_exactly
from dslc.targets.cpu import loops as ir
from dslc.targets.cpu.indices import Counter, Expression, Index, position
from dslc.targets.identifiers import Identifiers
from dslc.targets.naming import value_names
from dslc.targets.writer import ValueWriter, counter_names

LOCAL_NAMES = frozenset(
    {"team", "task", "lanes", "sums", "done", "top", "first", "block", "panels", "strip"}
    | {"panel", "strip_rows", "strip_lanes", "left", "column", "columns"}
    | {"start", "stop", "low", "high", "number", "group", "group_stop", "band", "band_stop"}
    | {"piece", "depth", "partial", "at", "ahead"}
)
LONGEST_INLINE = 56  # characters, roughly


class Writer(ValueWriter[ir.Value, ir.Statement]):
    """`counters` has each loop's position. `names` must already hold the buffers' names."""

    def __init__(self, kernel: Kernel, buffers: Sequence[str], names: Identifiers) -> None:
        self.body: list[ir.Statement] = []
        super().__init__(kernel, self.body)
        self.parameters = tuple(map(ir.Buffer, buffers, kernel.buffers))
        self.buffers = list(self.parameters)
        for number, dtype in kernel.bitcasts.items():
            self.buffers[number] = ir.Buffer(
                names.fresh(f"{buffers[number]} bits", "buffer"), dtype
            )
            self.line(ir.Bitcast(self.buffers[number], self.parameters[number]))
        self.counters: list[Index] = [*map(Counter, counter_names(kernel))]
        self.vector_loop: int | None = None
        self.lanes = ir.Lanes("lanes", 1, is_whole=True)  # along the vector loop
        self.stashed: dict[ValueId, ir.Access] = {}  # where an earlier pass left what it computed
        self.scratch: dict[ir.Buffer, Size] = {}
        self._variables: dict[tuple[ValueId, int], ir.Variable] = {}
        self._names, self._value_names = names, value_names(kernel, buffers)

    def name(self, value: ValueId, suffix: str = "") -> str:
        return self._names.fresh(f"{self._value_names[value]} {suffix}", "value")

    def allocate(self, name: str, dtype: DType, count: Size) -> ir.Buffer:
        self.scratch[buffer := ir.Buffer(name, dtype)] = count
        return buffer

    def set_counter(self, name: str, index: Index) -> Index:
        """An index that is plain already gets no name."""
        if not isinstance(index, Expression) or isinstance(index, Counter):
            return index
        self.line(ir.SetCounter(Counter(name), index))
        return Counter(name)

    @contextmanager
    def loop(
        self,
        name: str,
        stop: Index,
        *known: int,
        start: Index = 0,
        step: int = 1,
        unrolled: bool = False,
    ) -> Iterator[Index]:
        """Gives its counter. Inside, the position along the kernel's `known` loops is known."""
        once = start == 0 and not isinstance(stop, Expression | Symbolic) and 0 < stop <= step
        with self.scope(*known) as body:
            yield 0 if once else Counter(name)
        for statement in (
            body if once else [ir.For(Counter(name), start, stop, step, body, unrolled)]
        ):
            self.line(statement)

    @contextmanager
    def tasks(self, name: str, count: Size, *known: int) -> Iterator[Index]:
        """A loop that threads share."""
        if count == 1:
            with self.loop(name, 1, *known) as only:
                yield only
            return
        with self.scope(*known) as body:
            yield Counter(name)
        self.line(ir.ParallelFor(Counter(name), count, body))

    @contextmanager
    def only_if(self, test: Index) -> Iterator[None]:
        """Where the test is not 0."""
        with self.scope() as body:
            yield
        for statement in body if test == 1 or not body else [ir.If(test, body)]:
            self.line(statement)

    def lanes_along(self, size: Size, width: int, name: str = "lanes") -> ir.Lanes:
        """Where they are the same for every vector of the axis, they are set here, once."""
        lanes = ir.Lanes(name, width, is_whole=divide_exactly(size, width) is not None)
        if lanes.is_whole or at_most(size, width):
            self.line(ir.Span(lanes, 0, width if lanes.is_whole else size))
        return lanes

    def span(self, lanes: ir.Lanes, start: Index, size: Size) -> None:
        """Sets the lanes of the vector at `start`."""
        if not (lanes.is_whole or at_most(size, lanes.width)):
            self.line(ir.Span(lanes, start, size))

    def lanes_of(self, value: ValueId) -> ir.Lanes | None:
        return self.lanes if self.vector_loop in self.kernel.loops_of[value] else None

    def position(self, index: Affine) -> Index:
        return position(index, self.counters)

    def stores(self, stores: Sequence[Store]) -> None:
        """A value that reads a buffer is computed before any store to that buffer."""
        values, written = [], set[int]()
        for store in stores:
            is_at_risk = not written.isdisjoint(self._buffers_read(store.value))
            values.append(self.value(store.value, -1 if is_at_risk else None))
            written.add(store.address.buffer)
        accesses = [
            self._access(
                s.address, None, self.lanes if self._stride(s.address.offset) != 0 else None
            )
            for s in stores
        ]
        for store, access, value in zip(stores, accesses, values, strict=True):
            if store.combine:
                value = ir.Call(store.combine, (ir.Read(access), value), value.dtype)
            self.line(ir.Write(access, value))

    def _buffers_read(self, value_id: ValueId) -> set[int]:
        needed = {value_id}
        for earlier in range(value_id, -1, -1):
            needed.update(operands_of(self.kernel.values[earlier]) if earlier in needed else ())
        values = (self.kernel.values[each] for each in needed)
        return {value.address.buffer for value in values if isinstance(value, Load)}

    def _expression(self, value_id: ValueId, home: int) -> ir.Value:
        if value_id in self.stashed:
            return ir.Read(self.stashed[value_id])
        match value := self.kernel.values[value_id]:
            case Literal(dtype, number):
                return ir.Constant(number, dtype)
            case Position(_, index):
                start, step = self.position(index), self._stride(index)
                return ir.Ramp(start, step, self.lanes) if step != 0 else ir.FromIndex(start)
            case Load(_, address, guard):
                access = self._access(address, home, self.lanes_of(value_id))
                return ir.Read(access, None if guard is None else self.value(guard, home))
            case Apply(dtype, "cast", (operand,)):
                return _cast(self.value(operand, home), dtype)
            case Apply(_, "less", (a, b)) if test := self._whole_vector_test(a, b):
                return test
            case Apply(dtype, "exp", (operand,)) if self._is_below_its_maximum(operand):
                return ir.Call("decay", (self.value(operand, home),), dtype)
            case Apply(dtype, function, (a, b)) if function in DOTS:
                words = self.value(a, home), self.value(b, home)
                return ir.Call(function, (*words, ir.Constant(0, dtype)), dtype)
            case Apply(dtype, function, operands):
                return ir.Call(function, tuple(self.value(x, home) for x in operands), dtype)
        raise AssertionError(f"{value} is needed before it is computed")

    def _is_below_its_maximum(self, value_id: ValueId) -> bool:
        """Whether it is `x - max(x)`, as in a softmax."""
        match self.kernel.values[value_id]:
            case Apply(dtype, "sub", (x, top)):
                return self.kernel.values[top] == Reduction(dtype, "maximum", x)
        return False

    def _whole_vector_test(self, a: ValueId, b: ValueId) -> ir.Value | None:
        """A bound that falls between vectors is tested once, and not in each lane."""
        match self.kernel.values[a], self.kernel.values[b]:
            case Position(_, index), Literal(_, bound):
                function, order = "less", 1
            case Literal(_, below), Position(_, index):
                function, order, bound = "less_equal", -1, below + 1
            case _:
                return None
        if (
            index.terms != ((self.vector_loop, 1),)
            or (bound - index.offset) % self.lanes.width != 0
        ):
            return None
        operands: tuple[ir.Value, ...] = (
            ir.FromIndex(self.position(index)),
            ir.Constant(bound, INT32),
        )
        return ir.Call(function, operands[::order], BOOL)

    def _stride(self, index: Affine) -> Size:
        return 0 if self.vector_loop is None else index.coefficient(self.vector_loop)

    def _access(self, address: Address, home: int | None, lanes: ir.Lanes | None) -> ir.Access:
        rows = tuple((_cast(self.value(x, home), INT64), step) for x, step in address.indirect)
        stride = self._stride(address.offset) if lanes else 1
        offset = self.position(address.offset)
        return ir.Access(self.buffers[address.buffer], offset, lanes, stride, rows)

    def _is_short(self, term: ir.Value) -> bool:
        return _length(term) <= LONGEST_INLINE

    def _assign(self, value_id: ValueId, term: ir.Value, lines: list[ir.Statement]) -> ir.Value:
        if isinstance(term, ir.Variable):
            return term
        key = value_id, term.width  # one that a later pass computes again keeps its name
        if key not in self._variables:
            self._variables[key] = ir.Variable(self.name(value_id), term.dtype, term.width)
        variable = self._variables[key]
        lines.append(ir.Assign(variable, term))
        return variable


def _cast(value: ir.Value, dtype: DType) -> ir.Value:
    if value.dtype == dtype:
        return value
    if isinstance(value, ir.FromIndex) and dtype == INT64:
        return replace(value, dtype=dtype)
    return ir.Call("cast", (value,), dtype)


def _length(value: ir.Value) -> int:
    """About that of its text, in any language."""
    match value:
        case ir.Variable(name):
            return len(name)
        case ir.Read(access, inside):
            own = len(access.buffer.name) + (22 if access.lanes else 10)
            return own + sum(_length(x) for x in (inside, *(row for row, _ in access.rows)) if x)
        case ir.Call(_, operands):
            return 4 + sum(map(_length, operands))
        case ir.Constant():
            return 4
    return 18
