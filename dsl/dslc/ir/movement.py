"""Everyday rearrangements, each spelled as views."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from dslc.ir import ops
from dslc.ir.affine import Affine
from dslc.ir.graph import Node
from dslc.ir.types import IRError, Scalar, Shape, as_shape, require
from dslc.sizes import Size, Symbolic, as_size, at_most, ceil_div, maximum, minimum

LARGEST_SIZE = 2**31 - 1  # positions are int32


def axis_of(x: Node, axis: int) -> int:
    """`axis`, counted from the front."""
    if not -x.ndim <= axis < x.ndim:
        raise IRError(f"the shape {list(x.shape)} has no axis {axis}")
    return int(axis) % x.ndim


def broadcast_shapes(*shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    axes = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(sizes) > 1 for sizes in axes):
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise IRError(f"the shapes {listed} do not broadcast")
    return as_shape(next(iter(sizes), 1) for sizes in reversed(axes))


def broadcast_to(x: Node, shape: Sequence[int]) -> Node:
    if x.shape == tuple(shape):
        return x
    fits = broadcast_shapes(x.shape, tuple(shape)) == tuple(shape)
    require(fits, f"{list(x.shape)} does not broadcast to {list(shape)}")
    sizes = enumerate(x.shape, start=len(shape) - x.ndim)
    return ops.view(x, shape, [Affine() if size == 1 else Affine.along(a) for a, size in sizes])


def positions(shape: Sequence[int], axis: int) -> Node:
    """Each element's int32 position along `axis`."""
    return ops.view(ops.iota(shape[axis]), shape, [Affine.along(axis % len(shape))])


def permute(x: Node, order: Sequence[int]) -> Node:
    axes = [axis_of(x, axis) for axis in order]
    require(sorted(axes) == list(range(x.ndim)), f"{list(order)} is no order of {x.ndim} axes")
    index = [Affine.along(axes.index(axis)) for axis in range(x.ndim)]
    return ops.view(x, [x.shape[axis] for axis in axes], index)


def moveaxis(x: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(x.ndim) if axis != axis_of(x, source)]
    order.insert(axis_of(x, destination), source)
    return permute(x, order)


def swapaxes(x: Node, first: int, second: int) -> Node:
    order = list(range(x.ndim))
    order[axis_of(x, first)], order[axis_of(x, second)] = second, first
    return permute(x, order)


def expand_dims(x: Node, axes: int | Sequence[int]) -> Node:
    """`axes` are places in the result."""
    listed = [axes] if isinstance(axes, int) else axes
    rank = x.ndim + len(listed)
    new = {axis % rank for axis in listed}
    return subscript(x, tuple(None if axis in new else slice(None) for axis in range(rank)))


def subscript(x: Node, key: Any) -> Node:
    """`x[key]`, for integers, slices, None and an ellipsis."""
    items = list(key) if isinstance(key, tuple) else [key]
    missing = x.ndim - sum(item is not None and item is not ... for item in items)
    require(missing >= 0, f"too many indices for the shape {list(x.shape)}")
    require(items.count(...) <= 1, "an index has more than one ellipsis")
    gap = items.index(...) if ... in items else len(items)
    items[gap : gap + 1] = [slice(None)] * missing
    shape: list[int] = []
    index: list[Affine] = []
    for item in items:
        if item is None:
            shape.append(1)
            continue
        size = x.shape[len(index)]
        if isinstance(item, slice):
            require(item.step != 0, "a slice's step is zero")
            start, step, length = _sliced(item, size)
            index.append(Affine.along(len(shape)) * step + start)
            shape.append(length)
        else:
            require(-size <= item < size, f"the index {item} is outside an axis of {size}")
            index.append(Affine(as_size(item) + (size if item < 0 else 0)))
    return ops.view(x, shape, index)


def _sliced(item: slice, size: Size) -> tuple[Size, int, Size]:
    """The first position, the step and the length that Python's rules give."""
    step = 1 if item.step is None else int(item.step)
    first, last = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: Size | None, default: Size) -> Size:
        if bound is None:
            return default
        bound = as_size(bound)
        if at_most(LARGEST_SIZE, bound) or at_most(bound, -LARGEST_SIZE):
            return last if bound > 0 else first
        if isinstance(bound, Symbolic):  # as in `table[:length]`, which should be that long
            return min(bound, last) if bound >= 0 else max(bound + size, first)
        return minimum(bound, last) if bound >= 0 else maximum(bound + size, first)

    start = clamped(item.start, first if step > 0 else last)
    stop = clamped(item.stop, last if step > 0 else first)
    distance = stop - start if step > 0 else start - stop
    return start, step, ceil_div(maximum(distance, 0), abs(step))


def narrow(x: Node, axis: int, start: Size, length: Size) -> Node:
    axis = axis_of(x, axis)
    if not at_most(start + length, x.shape[axis]) or not at_most(0, start):
        return x[(slice(None),) * axis + (slice(start, start + length),)]
    index = [Affine.along(each) + (start if each == axis else 0) for each in range(x.ndim)]
    return ops.view(x, [*x.shape[:axis], length, *x.shape[axis + 1 :]], index)


def split(x: Node, parts: int, axis: int) -> list[Node]:
    """Equal parts."""
    length, rest = divmod(x.shape[axis], parts)
    require(rest == 0, f"an axis of {x.shape[axis]} does not split into {parts}")
    return [narrow(x, axis, part * length, length) for part in range(parts)]


def flip(x: Node, axes: Sequence[int]) -> Node:
    flipped = {axis_of(x, axis) for axis in axes}
    return x[tuple(slice(None, None, -1 if axis in flipped else 1) for axis in range(x.ndim))]


def pad(x: Node, margins: Sequence[tuple[int, int]], fill: Scalar = 0) -> Node:
    """(before, after) for each of the last axes, in their order. A negative margin crops."""
    every = [(0, 0)] * (x.ndim - len(margins)) + list(margins)
    shape = [before + size + after for size, (before, after) in zip(x.shape, every, strict=True)]
    index = [Affine.along(axis) + -as_size(before) for axis, (before, _) in enumerate(every)]
    return ops.view(x, shape, index, fill)


def windows(
    x: Node, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int] | None = None
) -> Node:
    """Slides over the last `len(sizes)` axes: `[..., *spatial]` to `[..., *places, *sizes]`."""
    count = len(sizes)
    leading = x.ndim - count
    places = []
    index = [Affine.along(axis) for axis in range(leading)]
    steps = zip(sizes, strides, dilations or [1] * count, strict=True)
    for axis, (size, stride, dilation) in enumerate(steps, start=leading):
        reach = (size - 1) * dilation + 1
        require(reach <= x.shape[axis], f"a window of {reach} does not fit in {x.shape[axis]}")
        places.append((x.shape[axis] - reach) // stride + 1)
        index.append(Affine.along(axis) * stride + Affine.along(axis + count) * dilation)
    return ops.view(x, [*x.shape[:leading], *places, *sizes], index)


def dilate(x: Node, strides: Sequence[int]) -> Node:
    """Puts `stride - 1` zeros after each element along each of the last axes."""
    for axis, stride in enumerate(strides, start=x.ndim - len(strides)):
        if stride != 1:
            margins = [(0, stride - 1)] + [(0, 0)] * (x.ndim - axis - 1)
            spread = pad(expand_dims(x, axis + 1), margins)
            x = ops.reshape(spread, [*x.shape[:axis], x.shape[axis] * stride, *x.shape[axis + 1 :]])
    return x


def concat(parts: Sequence[Node], axis: int) -> Node:
    """A choice among padded parts, which fuses like any elementwise function."""
    first = parts[0]
    axis = axis_of(first, axis)
    others = {(part.shape[:axis], part.shape[axis + 1 :], part.ndim) for part in parts}
    listed = " and ".join(str(list(part.shape)) for part in parts)
    require(len(others) == 1, f"the shapes {listed} cannot be joined along axis {axis}")
    total = sum(part.shape[axis] for part in parts)
    joined, start = first, 0
    for part in parts:
        margins = [(start, total - start - part.shape[axis])] + [(0, 0)] * (first.ndim - axis - 1)
        placed = pad(part, margins)
        if start != 0:
            placed = ops.where(positions(placed.shape, axis) < start, joined, placed)
        joined, start = placed, start + part.shape[axis]
    return joined


def stack(parts: Sequence[Node], axis: int = 0) -> Node:
    return concat([expand_dims(part, axis) for part in parts], axis)
