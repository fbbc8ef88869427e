"""The two primitives that move data: an affine view, and a reshape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dslc.ir import ops
from dslc.ir.affine import Affine, identity_index
from dslc.ir.graph import Node, Primitive
from dslc.ir.types import Scalar, Shape, TensorType, as_shape, require
from dslc.sizes import Symbolic, divide_exactly, estimate
from dslc_runtime.engine import Array


@dataclass(frozen=True)
class View(Primitive):
    """`result[i] = x[index(i)]`, or `fill` where that is outside `x`.

    Transposes, broadcasts, slices, flips, padding and sliding windows are all views. There is one
    index for each axis of `x`, and an axis of the result moves at most one of them.
    """

    shape: Shape
    index: tuple[Affine, ...]
    fill: Scalar = 0

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        moved = [axis for position in self.index for axis in position.axes]
        require(len(self.index) == len(x.shape), "a view needs an index for each axis")
        require(all(size >= 0 for size in self.shape), "a view has a negative size")
        require(all(0 <= axis < len(self.shape) for axis in moved), "a view has an unknown axis")
        require(len(set(moved)) == len(moved), "an axis of a view moves two indices")
        return TensorType(self.shape, x.dtype)

    def pads(self, source: Shape) -> bool:
        """Whether any element falls outside an operand of this shape."""
        pairs = zip(self.index, source, strict=True)
        return not all(position.stays_below(size, self.shape) for position, size in pairs)

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        if 0 in self.shape or x.size == 0:
            return np.full(self.shape, self.fill, x.dtype)
        bounds = [position.bounds(self.shape) for position in self.index]
        margins = [
            (max(0, -low), max(0, high + 1 - size))
            for (low, high), size in zip(bounds, x.shape, strict=True)
        ]
        if self.pads(x.shape):
            x = np.pad(x, margins, constant_values=self.fill)
        starts = [p.offset + before for p, (before, _) in zip(self.index, margins, strict=True)]
        corner = np.asarray(x[tuple(slice(start, None) for start in starts)])
        address = Affine.dot(self.index, x.strides)
        strides = [address.coefficient(axis) for axis in range(len(self.shape))]
        raw = corner.view(f"u{x.itemsize}")  # as_strided knows only NumPy's own dtypes
        strided = np.lib.stride_tricks.as_strided(raw, self.shape, strides, writeable=False)
        return strided.view(x.dtype)

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        source = node.operands[0].shape
        if 0 in self.shape:
            return [None]
        moved = sorted(axis for position in self.index for axis in position.axes)
        summed = ops.sum(cotangent, [axis for axis in range(node.ndim) if axis not in moved])
        renumbered = {axis: Affine.along(new) for new, axis in enumerate(moved)}
        return [_add_back(summed, [p.substitute(renumbered) for p in self.index], source)]


@dataclass(frozen=True)
class Partition(View):
    """An axis as (part, position in the part), with the last part padded.

    A product reads it in place, and sums only as far as the axis goes.
    """


def _add_back(x: Node, index: list[Affine], shape: Shape) -> Node:
    """The adjoint of a view with no broadcast axes: zeros, then `result[index(i)] += x[i]`."""
    digits = [sorted(p.terms, key=_largest_first) for p in _simplest(index, x.shape)]
    for terms in digits:
        for (outer, outer_step), (inner, inner_step) in pairwise(terms):
            room, remainder = divmod(abs(outer_step), abs(inner_step))
            room = 1 if remainder else room
            if x.shape[inner] > room:  # windows overlap: add up pieces that do not
                pieces = math.ceil(x.shape[inner] / room)
                cuts_inner = isinstance(x.shape[outer], Symbolic) or pieces <= x.shape[outer]
                if cuts_inner and not remainder and estimate(outer_step * inner_step) > 0:
                    return _add_back(_overlap_add(x, outer, inner, room), index, shape)
                axis, length = (inner, room) if cuts_inner else (outer, 1)
                return _add_back_in_pieces(x, index, shape, axis, length)

    # Each index is now a number in a mixed radix. Pad each digit to its radix, and merge them.
    source = [Affine()] * x.ndim
    sizes: list[int] = []
    radices: list[int] = []
    merged: list[int] = []
    for terms in digits:
        steps = [abs(step) for _, step in terms]
        for axis, step in terms:
            position = Affine.along(len(sizes))
            source[axis] = position if step > 0 else position * -1 + (x.shape[axis] - 1)
            sizes.append(x.shape[axis])
        own = [x.shape[terms[0][0]] if terms else 1, *(a // b for a, b in pairwise([*steps, 1]))]
        sizes.append(1)  # the units, which a stride skips
        radices += own
        merged.append(math.prod(own))
    spread = view(view(x, sizes, source), radices, [Affine.along(a) for a in range(len(sizes))])
    shifts = [Affine.along(axis) + -p.bounds(x.shape)[0] for axis, p in enumerate(index)]
    return view(reshape(spread, merged), shape, shifts)


def _largest_first(term: tuple[int, int]) -> int:
    return -abs(estimate(term[1]))


def _overlap_add(x: Node, places: int, taps: int, stride: int) -> Node:
    """Moves each window's taps beyond the first `stride` into the windows that follow it."""
    pieces = math.ceil(x.shape[taps] / stride)
    shape = list(x.shape)
    shape[places], shape[taps] = x.shape[places] + pieces - 1, stride

    def piece(number: int) -> Node:
        shifts = {places: -number, taps: number * stride}
        return view(x, shape, [Affine.along(a) + shifts.get(a, 0) for a in range(x.ndim)])

    return sum(map(piece, range(1, pieces)), piece(0))


def _add_back_in_pieces(x: Node, index: list[Affine], shape: Shape, axis: int, length: int) -> Node:
    pieces = []
    for start in range(0, x.shape[axis], length):
        piece = ops.narrow(x, axis, start, min(length, x.shape[axis] - start))
        moved = [position + position.coefficient(axis) * start for position in index]
        pieces.append(_add_back(piece, moved, shape))
    return sum(pieces[1:], pieces[0])


@dataclass(frozen=True)
class Reshape(Primitive):
    """The same elements in the same row-major order."""

    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        fits = math.prod(self.shape) == x.size and all(size >= 0 for size in self.shape)
        require(fits, f"{list(x.shape)} cannot be reshaped to {list(self.shape)}")
        return TensorType(self.shape, x.dtype)

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].reshape(self.shape)

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        return [reshape(cotangent, node.operands[0].shape)]


def _simplest(index: Sequence[Affine], shape: Sequence[int]) -> tuple[Affine, ...]:
    single = [axis for axis, size in enumerate(shape) if size == 1]
    return tuple(position.without(single) for position in index)


def view(x: Node, shape: Sequence[int], index: Sequence[Affine], fill: Scalar = 0) -> Node:
    op = View(as_shape(shape), _simplest(index, shape))
    if op.shape == x.shape and op.index == identity_index(op.shape):
        return x
    return (View(op.shape, op.index, fill) if op.pads(x.shape) else op)(x)


def reshape(x: Node, shape: Sequence[int]) -> Node:
    """One size may be -1."""
    known = math.prod(size for size in shape if size != -1)
    if list(shape).count(-1) == 1 and (rest := divide_exactly(x.size, known)) is not None:
        shape = [rest if size == -1 else size for size in shape]
    return x if tuple(shape) == x.shape else Reshape(as_shape(shape))(x)
