"""An affine view, as ONNX's Pad, Slice, Gather and Transpose."""

from collections.abc import Sequence
from itertools import dropwhile

import numpy as np

from dslc.ir import Shape
from dslc.ir.affine import Affine
from dslc.ir.primitives.view import View
from dslc.ir.types import Scalar
from dslc.onnx.export.draft import Draft
from dslc.onnx.export.steps import Value
from dslc.sizes import at_most, below, maximum

_BEFORE_THE_START = np.iinfo(np.int64).min  # where a backward slice ends that takes element 0


def export_view(draft: Draft, view: View, x: Value) -> Value:
    """Axes that the view broadcasts keep a size of 1, or are left off the front."""
    bounds = [position.bounds(view.shape) for position in view.index]
    margins = [
        (maximum(0, -low), maximum(0, high + 1 - size))
        for (low, high), size in zip(bounds, x.shape, strict=True)
    ]
    x = pad(draft, x, margins, view.fill)
    index = [position + before for position, (before, _) in zip(view.index, margins, strict=True)]
    x = _slice(draft, x, index, view.shape)
    for axis in reversed(range(len(index))):
        if not _is_slice(index[axis], view.shape):
            x = _gather(draft, x, axis, index[axis], view.shape)

    moved = [axis for position in index for axis in position.axes]
    x = draft.reshape(x, [view.shape[axis] for axis in moved])
    x = draft.transpose(x, sorted(range(len(moved)), key=moved.__getitem__))
    compact = tuple(size if axis in moved else 1 for axis, size in enumerate(view.shape))
    if compact != view.shape:
        compact = tuple(dropwhile(lambda size: size == 1, compact))
    return draft.reshape(x, compact)


def pad(draft: Draft, x: Value, margins: Sequence[tuple[int, int]], fill: Scalar = 0) -> Value:
    if all(margin == (0, 0) for margin in margins):
        return x
    shape = [size + sum(margin) for size, margin in zip(x.shape, margins, strict=True)]
    pads = draft.sizes.vector([margin[side] for side in (0, 1) for margin in margins])
    return draft.add("Pad", x, pads, draft.constant(fill, x.dtype), shape=shape)


def _is_slice(position: Affine, sizes: Shape) -> bool:
    """Slice counts a negative end from the back, so a backward one's sign must be known."""
    match position.terms:
        case ((axis, step),) if not below(0, step):
            end = position.offset + sizes[axis] * step
            return below(0, sizes[axis]) and (at_most(0, end) or below(end, 0))
    return len(position.terms) <= 1


def _slice(draft: Draft, x: Value, index: Sequence[Affine], sizes: Shape) -> Value:
    shape, cuts = list(x.shape), []
    for axis, position in enumerate(index):
        if _is_slice(position, sizes):
            length, step = next(((sizes[a], c) for a, c in position.terms), (1, 1))
            if (position.offset, length, step) != (0, shape[axis], 1):
                end = position.offset + length * step
                cuts.append(
                    (position.offset, _BEFORE_THE_START if below(end, 0) else end, axis, step)
                )
                shape[axis] = length
    if not cuts:
        return x
    return draft.add("Slice", x, *map(draft.sizes.vector, zip(*cuts, strict=True)), shape=shape)


def _gather(draft: Draft, x: Value, axis: int, position: Affine, sizes: Shape) -> Value:
    """Such as sliding windows, by a table of where each element comes from."""
    sources = draft.sizes.scalar(position.offset)
    for along, step in position.terms:
        steps = draft.combine("Mul", draft.iota(sizes[along], np.int64), draft.sizes.scalar(step))
        sources = draft.combine("Add", draft.reshape(sources, [*sources.shape, 1]), steps)
    shape = (*x.shape[:axis], *sources.shape, *x.shape[axis + 1 :])
    return draft.add("Gather", x, sources, shape=shape, axis=axis)
