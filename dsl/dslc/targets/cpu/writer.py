"""Writes a kernel's values and stores, each in the outermost loop that it varies with."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from dslc.ir.affine import Affine
from dslc.ir.types import DType, Scalar
from dslc.kernels.kernel import (
    Address,
    Apply,
    Kernel,
    Literal,
    Load,
    Position,
    Store,
    ValueId,
    operands_of,
)
from dslc.targets.source import Block

LOCAL_NAMES = frozenset(
    {"team", "task", "lanes", "sums", "done", "top", "first", "block", "packed", "panels", "strip"}
    | {"panel", "strip_rows"}
)
LONGEST_INLINE = 48  # characters

_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "logical_and": "&", "logical_or": "|"},
    **{"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="},
}
_PREFIX = {"neg": "-", "logical_not": "~"}
_WORDS = {"abs": "absolute", "pow": "power"}


def element_name(dtype: DType) -> str:
    return "boolean" if dtype.kind == "b" else dtype.name


def number(value: Scalar, dtype: DType) -> str:
    """The shortest text that gives the same value in this dtype."""
    if isinstance(value, float) and math.isfinite(value) and dtype.name == "float32":
        short = float(str(dtype.type(value)))
        return repr(short if dtype.type(short) == value else value)
    return repr(value)


def applied(function: str, *operands: str) -> str:
    if function in _INFIX:
        return f" {_INFIX[function]} ".join(map(_grouped, operands))
    if function in _PREFIX:
        return _PREFIX[function] + _grouped(operands[0])
    return f"{_WORDS.get(function, function)}({', '.join(operands)})"


def _grouped(text: str) -> str:
    depth = 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if character == " " and depth == 0:
            return f"({text})"
    return text


@dataclass
class _Scope:
    block: Block
    loops: frozenset[int]  # those whose position is known here
    names: dict[ValueId, str] = field(default_factory=dict)


class Writer:
    """`vector_loop` is the loop that `lanes` runs along. `counters` names each loop's position."""

    def __init__(self, kernel: Kernel, buffers: Sequence[str], function: Block) -> None:
        self.kernel, self.buffers = kernel, buffers
        self.vector_loop: int | None = None
        self.counters = [
            f"{'k' if n in kernel.inner else 'i'}{n}" for n in range(len(kernel.sizes))
        ]
        self._scopes = [_Scope(function, frozenset())]
        self._uses = Counter(x for value in kernel.values for x in operands_of(value))
        self._uses.update(store.value for store in kernel.stores)
        self._variables = 0

    def line(self, text: str) -> None:
        self._scopes[-1].block.lines.append(text)

    @contextmanager
    def block(self, header: str, *loops: int) -> Iterator[None]:
        """Inside, the position along `loops` is known. Lines hoisted out come before the block."""
        self._scopes.append(_Scope(Block(header), self._scopes[-1].loops.union(loops)))
        yield
        closed = self._scopes.pop()
        self._scopes[-1].block.lines.append(closed.block)

    def variable(self) -> str:
        self._variables += 1
        return f"v{self._variables}"

    def define(self, value: ValueId, text: str) -> None:
        """Names a value that the caller has computed."""
        self._scopes[-1].names[value] = name = self.variable()
        self.line(f"{name} = {text}")

    def varies_by_lane(self, value: ValueId) -> bool:
        return self.vector_loop in self.kernel.loops_of[value]

    def value(self, value: ValueId, depth: int | None = None) -> str:
        """Source for a value, to be used in the scope at `depth`: by default the innermost."""
        for scope in self._scopes:
            if value in scope.names:
                return scope.names[value]
        loops = self.kernel.loops_of[value]
        home = next(n for n, scope in enumerate(self._scopes) if loops <= scope.loops)
        text = self._expression(value, home)
        at_home = home == (len(self._scopes) - 1 if depth is None else depth)
        if at_home and self._uses[value] == 1 and len(text) <= LONGEST_INLINE:
            return text
        self._scopes[home].names[value] = name = self.variable()
        self._scopes[home].block.lines.append(f"{name} = {text}")
        return name

    def _expression(self, number_: ValueId, home: int) -> str:
        match value := self.kernel.values[number_]:
            case Literal(dtype, literal):
                return f"constant({element_name(dtype)}, {number(literal, dtype)})"
            case Position(_, index):
                start = index.format(self.counters)
                step = self._stride(index)
                return f"ramp({start}, {step}, lanes)" if step else f"constant(int32, {start})"
            case Load(_, address, guard):
                place, lanes = self._locate(address, home, self.varies_by_lane(number_))
                inside = "" if guard is None else f", inside={self.value(guard, home)}"
                return f"load({place}{lanes}{inside})"
            case Apply(dtype, "cast", (operand,)):
                return f"cast({self.value(operand, home)}, {element_name(dtype)})"
            case Apply(_, function, operands):
                return applied(function, *self._operands(function, operands, home))
        raise AssertionError(f"{value} is needed before it is computed")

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
            terms.append(_grouped(offset) if terms else offset)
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
