"""Polynomials with whole coefficients, in one normal form, and what can be proved about them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True, slots=True)
class Symbol:
    """A whole number from 1 up. Kernels are tuned for values from `fewest` to `typical`."""

    name: str  # a Python identifier
    typical: int
    fewest: int


@dataclass(frozen=True, slots=True)
class Quotient:
    """Rounded down. The divisor is positive."""

    dividend: Polynomial
    divisor: Polynomial


@dataclass(frozen=True, slots=True)
class Minimum:
    first: Polynomial
    second: Polynomial


Atom = Symbol | Quotient | Minimum
Monomial = tuple[Atom, ...]  # a product, in order
Polynomial = tuple[tuple[Monomial, int], ...]  # highest degree first; no coefficient is 0

_remembered = lru_cache(maxsize=1 << 14)
_name_of = _remembered(repr)


def polynomial(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    total: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, 0) + coefficient
    kept = (term for term in total.items() if term[1])
    return tuple(sorted(kept, key=lambda term: (-len(term[0]), [*map(_name_of, term[0])])))


def constant(number: int) -> Polynomial:
    return (((), number),) if number else ()


def of_atom(atom: Atom) -> Polynomial:
    return (((atom,), 1),)


def constant_term(p: Polynomial) -> int:
    return p[-1][1] if p and not p[-1][0] else 0


def is_constant(p: Polynomial) -> bool:
    return not p or not p[0][0]


def common_factor(p: Polynomial) -> int:
    return math.gcd(*(coefficient for _, coefficient in p))


def add(p: Polynomial, q: Polynomial, times: int = 1) -> Polynomial:
    return polynomial([*p, *((monomial, c * times) for monomial, c in q)])


def multiply(p: Polynomial, q: Polynomial) -> Polynomial:
    return polynomial((tuple(sorted(m + n, key=_name_of)), c * d) for m, c in p for n, d in q)


@_remembered
def divide_exactly(p: Polynomial, q: Polynomial) -> Polynomial | None:
    """Long division. None where it leaves a remainder."""
    if not q:
        return None
    (leading, factor), result = q[0], constant(0)
    while p:
        monomial, coefficient = list(p[0][0]), p[0][1]
        for atom in leading:
            if atom not in monomial:
                return None
            monomial.remove(atom)
        if coefficient % factor:
            return None
        term = ((tuple(monomial), coefficient // factor),)
        result, p = add(result, term), add(p, multiply(term, q), -1)
    return result


def floor_divide(p: Polynomial, q: Polynomial) -> Polynomial:
    """`q` is positive."""
    if (exact := divide_exactly(p, q)) is not None:
        return exact
    if not is_constant(q):
        return of_atom(Quotient(p, q))
    divisor = constant_term(q)
    whole = polynomial((m, c // divisor) for m, c in p if not m or c % divisor == 0)
    rest = add(p, whole, -divisor)
    if is_constant(rest):
        return whole
    common = math.gcd(divisor, *(c for m, c in rest if m))
    rest, divisor = polynomial((m, c // common) for m, c in rest), divisor // common
    match rest[0]:
        case (Quotient(inner, by),), 1 if is_constant(by) and is_constant(rest[1:]):
            dividend = add(inner, by, constant_term(rest))
            return add(whole, floor_divide(dividend, multiply(by, constant(divisor))))
    return add(whole, of_atom(Quotient(rest, constant(divisor))))


def minimum(p: Polynomial, q: Polynomial) -> Polynomial:
    if is_nonnegative(add(q, p, -1)):
        return p
    if is_nonnegative(add(p, q, -1)):
        return q
    # Both lose the same constant, so that equal sizes have one spelling.
    first, second = sorted((p, q), key=lambda each: repr([term for term in each if term[0]]))
    shift = constant(constant_term(first if not is_constant(first) else second))
    return add(of_atom(Minimum(add(first, shift, -1), add(second, shift, -1))), shift)


def symbols_in(p: Polynomial) -> set[Symbol]:
    found: set[Symbol] = set()
    for atom in (atom for monomial, _ in p for atom in monomial):
        match atom:
            case Symbol():
                found.add(atom)
            case Quotient(a, b) | Minimum(a, b):
                found |= symbols_in(a) | symbols_in(b)
    return found


def substitute(p: Polynomial, values: Mapping[str, Polynomial]) -> Polynomial:
    def replaced(atom: Atom) -> Polynomial:
        match atom:
            case Symbol(name):
                return values.get(name, of_atom(atom))
            case Quotient(a, b):
                return floor_divide(substitute(a, values), substitute(b, values) or constant(1))
            case Minimum(a, b):
                return minimum(substitute(a, values), substitute(b, values))

    total = constant(0)
    for monomial, coefficient in p:
        term = constant(coefficient)
        for atom in monomial:
            term = multiply(term, replaced(atom))
        total = add(total, term)
    return total


def evaluate(p: Polynomial, values: Mapping[str, int]) -> int:
    def of(atom: Atom) -> int:
        match atom:
            case Symbol(name):
                return values[name]
            case Quotient(a, b):
                return evaluate(a, values) // (evaluate(b, values) or 1)
            case Minimum(a, b):
                return min(evaluate(a, values), evaluate(b, values))

    return sum(coefficient * math.prod(map(of, monomial)) for monomial, coefficient in p)


@_remembered
def is_nonnegative(p: Polynomial) -> bool:
    """Whether that holds for all values of the symbols. False may also mean "not proved"."""
    compound = [atom for monomial, _ in p for atom in monomial if not isinstance(atom, Symbol)]
    if not compound:
        # With each symbol counted from 1, no term may be negative.
        shifts = {s.name: add(of_atom(s), constant(1)) for s in symbols_in(p)}
        return all(coefficient >= 0 for _, coefficient in substitute(p, shifts))

    # The outermost atom gives way to a bound on it: p = factor * atom + rest.
    atom = max(compound, key=lambda atom: len(_name_of(atom)))
    rest = tuple(term for term in p if atom not in term[0])
    factor = divide_exactly(add(p, rest, -1), of_atom(atom)) or ()
    rises = is_nonnegative(factor)
    if not rises and not is_nonnegative(add((), factor, -1)):
        return False

    def holds_at(bound: Polynomial, over: int = 1) -> bool:
        """`p` is whole, so it is enough that it stays above -1."""
        scaled = add(multiply(factor, bound), rest, over)
        return is_nonnegative(add(scaled, constant(over - 1)))

    if isinstance(atom, Minimum):
        return (all if rises else any)(map(holds_at, (atom.first, atom.second)))
    dividend = atom.dividend
    if not is_constant(atom.divisor):
        return is_nonnegative(dividend) and holds_at(() if rises else dividend)
    divisor = constant_term(atom.divisor)
    if not rises:
        return holds_at(dividend, divisor)
    at_zero = is_nonnegative(dividend) and holds_at(())
    at_one = is_nonnegative(add(dividend, atom.divisor, -1)) and holds_at(constant(1))
    return at_zero or at_one or holds_at(add(dividend, constant(1 - divisor)), divisor)


def _floor_division(quotient: Quotient, dividend: str, divisor: str) -> str:
    return f"{dividend} // {divisor}"


def source(p: Polynomial, divide: Callable[[Quotient, str, str], str] = _floor_division) -> str:
    """Code that computes it from variables named like the symbols: by default, Python."""

    def operand(q: Polynomial) -> str:
        text = source(q, divide)
        return f"({text})" if " " in text else text

    def of(atom: Atom, is_alone: bool) -> str:
        match atom:
            case Symbol(name):
                return name
            case Quotient(a, b):
                text = divide(atom, operand(a), operand(b))
                return text if is_alone else f"({text})"
            case Minimum(a, b):
                return f"min({source(a, divide)}, {source(b, divide)})"

    text = ""
    for monomial, coefficient in sorted(p, key=lambda term: term[1] < 0):
        is_alone = len(monomial) == 1 and (coefficient == 1 or (coefficient == -1 and bool(text)))
        factors = [of(atom, is_alone) for atom in monomial]
        factors += [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial)
        sign = (" - " if text else "-") if coefficient < 0 else " + " * bool(text)
        text += sign + " * ".join(factors)
    return text or "0"
