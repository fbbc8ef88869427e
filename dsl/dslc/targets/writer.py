"""Writes a kernel's values, each in the outermost loop that it varies with."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from dslc.ir.types import DType, Scalar
from dslc.kernels.kernel import Kernel, Literal, ValueId, operands_of

Term = TypeVar("Term")  # an expression, in the form that a target writes
Line = TypeVar("Line")  # a statement


def element_name(dtype: DType) -> str:
    return "boolean" if dtype.kind == "b" else dtype.name


def number(value: Scalar, dtype: DType) -> str:
    """The shortest text that gives the same value in this dtype."""
    if isinstance(value, float) and math.isfinite(value) and dtype.name == "float32":
        short = float(str(dtype.type(value)))
        return repr(short if dtype.type(short) == value else value)
    return repr(value)


def counter_names(kernel: Kernel) -> list[str]:
    return [f"{'k' if loop in kernel.inner else 'i'}{loop}" for loop in range(len(kernel.sizes))]


@dataclass
class _Scope(Generic[Term, Line]):
    lines: list[Line]
    loops: frozenset[int]  # those whose position is known here
    sealed: bool = False  # nothing is hoisted out of it
    known: dict[ValueId, Term] = field(default_factory=dict)


class ValueWriter(ABC, Generic[Term, Line]):
    def __init__(self, kernel: Kernel, body: list[Line]) -> None:
        self.kernel = kernel
        self._scopes: list[_Scope[Term, Line]] = [_Scope(body, frozenset())]
        self._uses = Counter(x for value in kernel.values for x in operands_of(value))
        self._uses.update(store.value for store in kernel.stores)

    def line(self, line: Line) -> None:
        self._scopes[-1].lines.append(line)

    @contextmanager
    def scope(self, *loops: int, sealed: bool = False) -> Iterator[list[Line]]:
        """Gathers lines, for the caller to add afterwards: those hoisted out then come first.

        Inside, the position along `loops` is known.
        """
        self._scopes.append(_Scope([], self._scopes[-1].loops.union(loops), sealed))
        yield self._scopes[-1].lines
        self._scopes.pop()

    def define(self, value: ValueId, term: Term) -> None:
        """Names a value that the caller has computed."""
        self._keep(value, term, self._scopes[-1])

    def value(self, value: ValueId, depth: int | None = None) -> Term:
        """A value, to be used in the scope at `depth`: by default the innermost."""
        for scope in self._scopes:
            if value in scope.known:
                return scope.known[value]
        loops = self.kernel.loops_of[value]
        home = next(n for n, scope in enumerate(self._scopes) if loops <= scope.loops)
        home = max([home, *(n for n, scope in enumerate(self._scopes) if scope.sealed)])
        term = self._expression(value, home)
        at_home = home == (len(self._scopes) - 1 if depth is None else depth)
        is_inline = at_home and self._uses[value] == 1 and self._is_short(term)
        if is_inline or isinstance(self.kernel.values[value], Literal):
            return term
        return self._keep(value, term, self._scopes[home])

    def _keep(self, value: ValueId, term: Term, scope: _Scope[Term, Line]) -> Term:
        scope.known[value] = self._assign(value, term, scope.lines)
        return scope.known[value]

    @abstractmethod
    def _expression(self, value_id: ValueId, home: int) -> Term:
        """What computes a value in the scope at depth `home`."""

    @abstractmethod
    def _is_short(self, term: Term) -> bool:
        """Whether it reads well inside another expression."""

    @abstractmethod
    def _assign(self, value_id: ValueId, term: Term, lines: list[Line]) -> Term:
        """A new variable, which a line added to `lines` sets."""
