"""What a program assumes of its sizes, noted while it is being built."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Literal, NoReturn

from dslc.sizes import polynomials as poly
from dslc.sizes.polynomials import Polynomial
from dslc_runtime.errors import DslcError


@dataclass(frozen=True)
class Guard:
    """`size <relation> 0`."""

    size: Polynomial
    relation: Literal[">=", "!=", "=="]
    is_capacity: bool = False  # a limit of dslc's own, which an export does not have

    def holds(self, sizes: Mapping[str, int]) -> bool:
        value = poly.evaluate(self.size, sizes)
        return value >= 0 if self.relation == ">=" else (value == 0) == (self.relation == "==")

    @property
    def is_bound(self) -> bool:
        """Whether it rises or falls steadily with each symbol."""
        varying = [coefficient > 0 for monomial, coefficient in self.size if monomial]
        return self.relation == ">=" and len(set(varying)) == 1

    @property
    def always_holds(self) -> bool:
        return self.relation == ">=" and poly.is_nonnegative(self.size)

    @property
    def fixes_a_size(self) -> bool:
        return self.relation == "==" and len(self.names) == 1

    @property
    def names(self) -> set[str]:
        return {symbol.name for symbol in poly.symbols_in(self.size)}

    def __str__(self) -> str:
        """As Python."""
        left = tuple(term for term in self.size if term[1] > 0)
        right = poly.add(left, self.size, -1)
        if poly.is_constant(left):
            return f"{poly.source(right)} {self.relation.replace('>', '<')} {poly.source(left)}"
        return f"{poly.source(left)} {self.relation} {poly.source(right)}"


class NoValue(DslcError):
    """A symbol's value is needed where no sizes are in hand."""


class NumberNeeded(BaseException):
    """Ends an attempt at building, past any handler of errors, for one with these symbols fixed."""

    def __init__(self, names: set[str]) -> None:
        super().__init__(names)
        self.names = names


@dataclass
class Assumptions:
    """One attempt at building for the sizes in hand. Those with `bindings` are no symbols."""

    sizes: Mapping[str, int]
    bindings: Mapping[str, int | str]
    symbols: dict[str, Polynomial] = field(default_factory=dict)
    guards: dict[object, Guard] = field(default_factory=dict)

    def add(self, guard: Guard) -> None:
        """Of bounds on the same thing, only the tightest is kept."""
        if guard.relation != ">=":
            self.guards[guard] = guard
            return
        varying = tuple(term for term in guard.size if term[0])
        common = poly.common_factor(varying)
        guard = replace(guard, size=poly.floor_divide(guard.size, poly.constant(common)))
        key = poly.floor_divide(varying, poly.constant(common))
        rivals = self.guards.get(key, guard), guard
        self.guards[key] = min(rivals, key=lambda each: poly.constant_term(each.size))


current: ContextVar[Assumptions | None] = ContextVar("assumptions", default=None)


def _in_hand(size: Polynomial) -> tuple[Assumptions, int]:
    assumptions = current.get()
    if assumptions is None or any(s.name not in assumptions.sizes for s in poly.symbols_in(size)):
        raise NoValue(f"the value of {poly.source(size)} is needed, and no input gives it")
    return assumptions, poly.evaluate(size, assumptions.sizes)


def is_nonnegative(size: Polynomial, is_capacity: bool = False) -> bool:
    """What cannot be proved is decided by the sizes in hand, and then guards the program."""
    opposite = poly.add(poly.constant(-1), size, -1)
    if poly.is_nonnegative(size) or poly.is_nonnegative(opposite):
        return poly.is_nonnegative(size)
    assumptions, value = _in_hand(size)
    assumptions.add(Guard(size if value >= 0 else opposite, ">=", is_capacity))
    return value >= 0


def is_zero(size: Polynomial) -> bool:
    """A size that happens to be zero is needed as a number, so that equal shapes look equal."""
    if not size:
        return True
    if any(poly.is_nonnegative(poly.add(poly.constant(-1), size, sign)) for sign in (1, -1)):
        return False
    assumptions, value = _in_hand(size)
    if value == 0:
        need_number(size)
    assumptions.add(Guard(size, "!="))
    return False


def need_number(size: Polynomial) -> NoReturn:
    _in_hand(size)
    raise NumberNeeded({symbol.name for symbol in poly.symbols_in(size)})
