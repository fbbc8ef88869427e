"""Affine index expressions: all the arithmetic that views and kernels do on indices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from dslc.sizes import Size, at_most, below, estimate, operand


@dataclass(frozen=True, slots=True)
class Affine:
    """`offset` plus a multiple of the position along each of some numbered axes."""

    offset: Size = 0
    terms: tuple[tuple[int, Size], ...] = ()  # (axis, coefficient): sorted, and none is zero

    @staticmethod
    def along(axis: int) -> Affine:
        return Affine(0, ((axis, 1),))

    @staticmethod
    def dot(indices: Iterable[Affine], weights: Iterable[int]) -> Affine:
        offset = 0
        terms: dict[int, int] = {}
        for index, weight in zip(indices, weights, strict=True):
            offset += index.offset * weight
            for axis, coefficient in index.terms:
                terms[axis] = terms.get(axis, 0) + coefficient * weight
        return Affine(offset, tuple(sorted([term for term in terms.items() if term[1] != 0])))

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, _ in self.terms)

    def coefficient(self, axis: int) -> int:
        return dict(self.terms).get(axis, 0)

    def __add__(self, other: Affine | int) -> Affine:
        if not isinstance(other, Affine):
            return Affine(self.offset + other, self.terms)
        return Affine.dot((self, other), (1, 1))

    def __mul__(self, factor: int) -> Affine:
        terms = tuple((axis, c * factor) for axis, c in self.terms) if factor != 0 else ()
        return Affine(self.offset * factor, terms)

    def substitute(self, positions: Sequence[Affine] | Mapping[int, Affine]) -> Affine:
        """This index, with `positions[axis]` in the place of each axis."""
        match self.offset, self.terms:
            case _, ():
                return self
            case 0, ((axis, 1),):
                return positions[axis]
        moved = Affine.dot([positions[axis] for axis in self.axes], [c for _, c in self.terms])
        return moved + self.offset

    def without(self, axes: Iterable[int]) -> Affine:
        """This index where the position along each of `axes` is 0."""
        dropped = set(axes)
        return Affine(self.offset, tuple(t for t in self.terms if t[0] not in dropped))

    def map_sizes(self, change: Callable[[Size], Size]) -> Affine:
        return Affine(change(self.offset), tuple((axis, change(c)) for axis, c in self.terms))

    def bounds(self, sizes: Sequence[int]) -> tuple[int, int]:
        """The least and the greatest value, over axes of these sizes."""
        low = high = self.offset
        for axis, c in self.terms:
            reach = c * (sizes[axis] - 1)
            low, high = (low, high + reach) if estimate(c) > 0 else (low + reach, high)
        return low, high

    def stays_below(self, limit: int, sizes: Sequence[int]) -> bool:
        """Whether it is proved to lie in `range(limit)`."""
        return _stays_below(self, limit, tuple(sizes))

    def format(self, names: Sequence[str] | Mapping[int, str]) -> str:
        """Python source for this index, with the largest strides first."""
        text = ""
        terms = [(c, names[axis]) for axis, c in sorted(self.terms, key=_largest_first)]
        for c, name in terms + [(self.offset, "")] * (self.offset != 0 or not terms):
            is_negative = estimate(c) < 0
            factor = operand(-c if is_negative else c)
            text += (" - " if text else "-") if is_negative else " + " * bool(text)
            text += factor if not name else name if factor == "1" else f"{name} * {factor}"
        return text


@lru_cache(maxsize=1 << 14)
def _stays_below(index: Affine, limit: Size, sizes: tuple[Size, ...]) -> bool:
    low, high = index.bounds(sizes)
    return at_most(0, low) and below(high, limit)


def _largest_first(term: tuple[int, Size]) -> int:
    return -abs(estimate(term[1]))


@lru_cache(maxsize=1024)
def identity_index(shape: tuple[int, ...]) -> tuple[Affine, ...]:
    """Each axis's own position. Along an axis of size 1 that is the constant 0."""
    return tuple(Affine.along(axis) if size != 1 else Affine() for axis, size in enumerate(shape))
