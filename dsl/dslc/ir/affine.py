"""Affine index expressions: all the arithmetic that views and kernels do on indices."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True, slots=True, order=True)
class Affine:
    """`offset` plus a multiple of the position along each of some numbered axes."""

    offset: int = 0
    terms: tuple[tuple[int, int], ...] = ()  # (axis, coefficient): sorted, and none is zero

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
        return Affine(offset, tuple(sorted([term for term in terms.items() if term[1]])))

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, _ in self.terms)

    def coefficient(self, axis: int) -> int:
        return dict(self.terms).get(axis, 0)

    def __add__(self, other: Affine | int) -> Affine:
        if isinstance(other, int):
            return Affine(self.offset + other, self.terms)
        return Affine.dot((self, other), (1, 1))

    def __mul__(self, factor: int) -> Affine:
        terms = tuple((axis, c * factor) for axis, c in self.terms) if factor else ()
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

    def bounds(self, sizes: Sequence[int]) -> tuple[int, int]:
        """The least and the greatest value, over axes of these sizes."""
        reaches = [c * (sizes[axis] - 1) for axis, c in self.terms]
        return (
            self.offset + sum(reach for reach in reaches if reach < 0),
            self.offset + sum(reach for reach in reaches if reach > 0),
        )

    def stays_below(self, limit: int, sizes: Sequence[int]) -> bool:
        low, high = self.bounds(sizes)
        return low >= 0 and high < limit

    def format(self, names: Sequence[str] | Mapping[int, str]) -> str:
        """Python source for this index, with the largest strides first."""
        terms = sorted(self.terms, key=lambda term: -abs(term[1]))
        parts = [(c, names[axis] + (f" * {abs(c)}" if abs(c) != 1 else "")) for axis, c in terms]
        if self.offset or not parts:
            parts.append((self.offset, str(abs(self.offset))))
        (first_sign, first), *rest = parts
        tail = "".join(f" {'-' if sign < 0 else '+'} {text}" for sign, text in rest)
        return ("-" if first_sign < 0 else "") + first + tail


@lru_cache(maxsize=1024)
def identity_index(shape: tuple[int, ...]) -> tuple[Affine, ...]:
    """Each axis's own position. Along an axis of size 1 that is the constant 0."""
    return tuple(Affine.along(axis) if size != 1 else Affine() for axis, size in enumerate(shape))
