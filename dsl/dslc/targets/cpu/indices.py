"""The loop IR's integers: offsets, bounds and counters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from dslc.ir.affine import Affine
from dslc.sizes import Size, at_most, estimate
from dslc.targets.infix import infix


class Expression:
    """Python's operators build these, and leave out what changes nothing."""

    def __add__(self, other: Index) -> Index:
        return self if other == 0 else Arithmetic("+", self, other)

    def __radd__(self, other: Size) -> Index:
        return self if other == 0 else Arithmetic("+", other, self)

    def __sub__(self, other: Index) -> Index:
        return self if other == 0 else Arithmetic("-", self, other)

    def __rsub__(self, other: Size) -> Index:
        return Arithmetic("-", other, self)

    def __mul__(self, other: Size) -> Index:
        return 0 if other == 0 else self if other == 1 else Arithmetic("*", self, other)

    def __floordiv__(self, other: Size) -> Index:
        return self if other == 1 else Arithmetic("//", self, other)

    def __mod__(self, other: Size) -> Index:
        return Arithmetic("%", self, other)


Index: TypeAlias = Size | Expression


@dataclass(frozen=True)
class Counter(Expression):
    name: str


@dataclass(frozen=True)
class Arithmetic(Expression):
    """One of `+ - * // % < == != min max`. Nothing negative is ever divided."""

    operator: str
    left: Index
    right: Index


@dataclass(frozen=True)
class ShareBound(Expression):
    """An end of this thread's run of `range(count)`."""

    end: Literal["start", "stop"]
    count: Size


def least(a: Index, b: Index) -> Index:
    if _is_at_most(a, b) or _is_at_most(b, a):
        return a if _is_at_most(a, b) else b
    return Arithmetic("min", a, b)


def greatest(a: Index, b: Index) -> Index:
    if _is_at_most(a, b) or _is_at_most(b, a):
        return b if _is_at_most(a, b) else a
    return Arithmetic("max", a, b)


def _is_at_most(a: Index, b: Index) -> bool:
    return not isinstance(a, Expression) and not isinstance(b, Expression) and at_most(a, b)


def position(index: Affine, counters: Sequence[Index] | Mapping[int, Index]) -> Index:
    """An affine index where each loop is at its counter, with the largest strides first."""
    terms = [(counters[loop], stride) for loop, stride in index.terms]
    terms.sort(key=lambda term: (estimate(term[1]) < 0, -abs(estimate(term[1]))))
    total: Index = 0
    is_falling = bool(terms) and estimate(terms[0][1]) < 0
    terms.insert(0 if is_falling else len(terms), (1, index.offset))
    for counter, stride in terms:
        total = total - counter * -stride if estimate(stride) < 0 else total + counter * stride
    return total


def format_index(index: Index, size: Callable[[Size], str] = str, division: str = "//") -> str:
    match index:
        case Counter(name):
            return name
        case ShareBound(end, count):
            return f"share_{end}(team, {size(count)})"
        case Arithmetic(operator, left, right):
            a, b = (format_index(each, size, division) for each in (left, right))
            if operator in ("min", "max"):
                return f"{operator}({a}, {b})"
            return infix(a, division if operator == "//" else operator, b)
    assert not isinstance(index, Expression)
    return size(index)
