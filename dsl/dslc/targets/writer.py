"""Writes a kernel's values, each in the outermost loop that it varies with."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from dslc.ir.types import DType, Scalar
from dslc.kernels.kernel import Kernel, ValueId, operands_of
from dslc.targets.source import Block

LONGEST_INLINE = 48  # characters


def element_name(dtype: DType) -> str:
    return "boolean" if dtype.kind == "b" else dtype.name


def number(value: Scalar, dtype: DType) -> str:
    """The shortest text that gives the same value in this dtype."""
    if isinstance(value, float) and math.isfinite(value) and dtype.name == "float32":
        short = float(str(dtype.type(value)))
        return repr(short if dtype.type(short) == value else value)
    return repr(value)


def grouped(text: str) -> str:
    depth = 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == " " and depth == 0:
            return f"({text})"
    return text


@dataclass
class _Scope:
    block: Block
    loops: frozenset[int]  # those whose position is known here
    sealed: bool = False  # nothing is hoisted out of it
    names: dict[ValueId, str] = field(default_factory=dict)


class ValueWriter(ABC):
    """`counters` names each loop's position."""

    def __init__(self, kernel: Kernel, buffers: Sequence[str], function: Block) -> None:
        self.kernel, self.buffers = kernel, buffers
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
    def block(self, header: str, *loops: int, sealed: bool = False) -> Iterator[None]:
        """Inside, the position along `loops` is known. Lines hoisted out come before the block."""
        self._scopes.append(_Scope(Block(header), self._scopes[-1].loops.union(loops), sealed))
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

    def value(self, value: ValueId, depth: int | None = None) -> str:
        """Source for a value, to be used in the scope at `depth`: by default the innermost."""
        for scope in self._scopes:
            if value in scope.names:
                return scope.names[value]
        loops = self.kernel.loops_of[value]
        home = next(n for n, scope in enumerate(self._scopes) if loops <= scope.loops)
        home = max([home, *(n for n, scope in enumerate(self._scopes) if scope.sealed)])
        text = self._expression(value, home)
        at_home = home == (len(self._scopes) - 1 if depth is None else depth)
        if at_home and self._uses[value] == 1 and len(text) <= LONGEST_INLINE:
            return text
        self._scopes[home].names[value] = name = self.variable()
        self._scopes[home].block.lines.append(f"{name} = {text}")
        return name

    @abstractmethod
    def _expression(self, value_id: ValueId, home: int) -> str:
        """Source that computes a value in the scope at depth `home`."""
