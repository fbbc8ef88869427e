"""Writes a kernel's values and stores as vectors."""

from collections.abc import Sequence

from dslc.ir.affine import Affine
from dslc.ir.types import DType
from dslc.kernels.kernel import (
    Address,
    Apply,
    Kernel,
    Literal,
    Load,
    Position,
    Store,
    ValueId,
)
from dslc.sizes import Size, Symbolic, divide_exactly
from dslc.targets.source import Block
from dslc.targets.writer import ValueWriter, element_name, grouped, number

LOCAL_NAMES = frozenset(
    {"team", "task", "lanes", "sums", "done", "top", "first", "block", "packed", "panels", "strip"}
    | {"panel", "strip_rows"}
)

_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "logical_and": "&", "logical_or": "|"},
    **{"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="},
}
_PREFIX = {"neg": "-", "logical_not": "~"}
_WORDS = {"abs": "absolute", "pow": "power"}


def applied(function: str, *operands: str) -> str:
    if function in _INFIX:
        return f" {_INFIX[function]} ".join(map(grouped, operands))
    if function in _PREFIX:
        return _PREFIX[function] + grouped(operands[0])
    return f"{_WORDS.get(function, function)}({', '.join(operands)})"


class Writer(ValueWriter):
    def __init__(self, kernel: Kernel, buffers: Sequence[str], function: Block) -> None:
        super().__init__(kernel, buffers, function)
        self.vector_loop: int | None = None  # the loop that `lanes` runs along
        self.width = 1
        self.stashed: dict[ValueId, str] = {}  # how to load what an earlier pass computed
        self.on_heap: list[str] = []

    def scratch(self, name: str, dtype: DType, count: Size) -> None:
        """Memory private to the thread: on its stack, if the size is known now."""
        source = "allocate" if isinstance(count, Symbolic) else "scratch"
        self.line(f"{name} = {source}({element_name(dtype)}, {count})")
        self.on_heap += [name] * isinstance(count, Symbolic)

    def span(self, loop: int) -> None:
        """Names the lanes that are in use at this position of the vector loop."""
        size, width = self.kernel.sizes[loop], self.width
        is_even = isinstance(size, Symbolic) and divide_exactly(size, width) is not None
        whole = f"0, {width}" if is_even else f"{self.counters[loop]}, {size}"
        self.line(f"lanes = span({whole}, {width})")

    def varies_by_lane(self, value: ValueId) -> bool:
        return self.vector_loop in self.kernel.loops_of[value]

    def _expression(self, value_id: ValueId, home: int) -> str:
        if value_id in self.stashed:
            return self.stashed[value_id]
        match value := self.kernel.values[value_id]:
            case Literal(dtype, literal):
                return f"constant({element_name(dtype)}, {number(literal, dtype)})"
            case Position(_, index):
                start = index.format(self.counters)
                step = self._stride(index)
                return f"ramp({start}, {step}, lanes)" if step != 0 else f"constant(int32, {start})"
            case Load(_, address, guard):
                place, lanes = self._locate(address, home, self.varies_by_lane(value_id))
                inside = "" if guard is None else f", inside={self.value(guard, home)}"
                return f"load({place}{lanes}{inside})"
            case Apply(dtype, "cast", (operand,)):
                return f"cast({self.value(operand, home)}, {element_name(dtype)})"
            case Apply(_, "less", (a, b)) if test := self._whole_vector_test(a, b):
                return test
            case Apply(_, function, operands):
                return applied(function, *self._operands(function, operands, home))
        raise AssertionError(f"{value} is needed before it is computed")

    def _whole_vector_test(self, a: ValueId, b: ValueId) -> str | None:
        """A bound that falls between vectors is tested once, and not in each lane."""
        match self.kernel.values[a], self.kernel.values[b]:
            case Position(_, index), Literal(_, bound):
                sign = "<"
            case Literal(_, below), Position(_, index):
                sign, bound = ">=", below + 1
            case _:
                return None
        if index.terms != ((self.vector_loop, 1),) or (bound - index.offset) % self.width != 0:
            return None
        return f"constant(int32, {index.format(self.counters)}) {sign} {grouped(str(bound))}"

    def _operands(self, function: str, operands: Sequence[ValueId], home: int) -> list[str]:
        """A literal is a bare number where a vector beside it gives the type."""
        values = [self.kernel.values[operand] for operand in operands]
        typed = function != "uniform" and not all(
            isinstance(value, Literal) for value in values[function == "where" :]
        )
        return [
            number(value.number, value.dtype)
            if typed and isinstance(value, Literal) and value.dtype.kind != "b"
            else self.value(operand, home)
            for operand, value in zip(operands, values, strict=True)
        ]

    def _stride(self, index: Affine) -> int:
        return 0 if self.vector_loop is None else index.coefficient(self.vector_loop)

    def _locate(self, address: Address, home: int | None, by_lane: bool) -> tuple[str, str]:
        """The buffer and offset, and the arguments that say where each lane is."""
        terms = []
        for index, stride in address.indirect:
            row = self.value(index, home)
            row = row if self.kernel.values[index].dtype == "int64" else f"cast({row}, int64)"
            terms.append(row if stride == 1 else applied("mul", row, str(stride)))
        if address.offset != Affine() or not terms:
            offset = address.offset.format(self.counters)
            terms.append(grouped(offset) if terms else offset)
        place = f"{self.buffers[address.buffer]}, {' + '.join(terms)}"
        stride = self._stride(address.offset)
        return place, (", lanes" + f", {stride}" * (stride != 1)) * by_lane

    def stores(self, stores: Sequence[Store]) -> None:
        """All values are computed first, as a store may overwrite what another's value reads."""
        values = [self.value(store.value, None if len(stores) == 1 else -1) for store in stores]
        for store, value in zip(stores, values, strict=True):
            place, lanes = self._locate(
                store.address, None, self._stride(store.address.offset) != 0
            )
            if store.combine:
                value = applied(store.combine, f"load({place}{lanes})", value)
            self.line(f"store({place}, {value}{lanes})")
