"""An affine view, as ONNX's Pad, Slice, Gather and Transpose."""

from collections.abc import Sequence
from itertools import dropwhile

import numpy as np

from dslc.ir import Shape
from dslc.ir.affine import Affine
from dslc.ir.primitives.view import View
from dslc.ir.types import Scalar
from dslc.onnx.export.draft import Draft, Value

_BEFORE_THE_START = np.iinfo(np.int64).min  # where a backward slice ends that takes element 0


def export_view(draft: Draft, view: View, x: Value) -> Value:
    """Axes that the view broadcasts keep a size of 1, or are left off the front."""
    bounds = [position.bounds(view.shape) for position in view.index]
    margins = [
        (max(0, -low), max(0, high + 1 - size))
        for (low, high), size in zip(bounds, x.shape, strict=True)
    ]
    x = pad(draft, x, margins, view.fill)
    index = [position + before for position, (before, _) in zip(view.index, margins, strict=True)]
    x = _slice(draft, x, index, view.shape)
    for axis in reversed(range(len(index))):
        if len(index[axis].terms) > 1:
            x = _gather(draft, x, axis, index[axis], view.shape)

    moved = [axis for position in index for axis in position.axes]
    x = draft.reshape(x, [view.shape[axis] for axis in moved])
    x = draft.transpose(x, sorted(range(len(moved)), key=moved.__getitem__))
    compact = tuple(size if axis in moved else 1 for axis, size in enumerate(view.shape))
    if compact != view.shape:
        compact = tuple(dropwhile(lambda size: size == 1, compact))
    return draft.reshape(x, compact)


def pad(draft: Draft, x: Value, margins: Sequence[tuple[int, int]], fill: Scalar = 0) -> Value:
    if not any(map(any, margins)):
        return x
    shape = [size + sum(margin) for size, margin in zip(x.shape, margins, strict=True)]
    pads = draft.constant(np.transpose(margins).ravel())
    return draft.add("Pad", x, pads, draft.constant(fill, x.dtype), shape=shape)


def _slice(draft: Draft, x: Value, index: Sequence[Affine], sizes: Shape) -> Value:
    """Cuts each axis that at most one of the view's axes moves along."""
    shape, cuts = list(x.shape), []
    for axis, position in enumerate(index):
        if len(position.terms) <= 1:
            length, step = next(((sizes[a], c) for a, c in position.terms), (1, 1))
            if (length, step) != (shape[axis], 1):
                end = position.offset + length * step
                cuts.append((position.offset, end if end >= 0 else _BEFORE_THE_START, axis, step))
                shape[axis] = length
    if not cuts:
        return x
    return draft.add("Slice", x, *map(draft.constant, zip(*cuts, strict=True)), shape=shape)


def _gather(draft: Draft, x: Value, axis: int, position: Affine, sizes: Shape) -> Value:
    """Sliding windows, as a table of where each element comes from."""
    grids = np.ix_(*(np.arange(sizes[a]) * step for a, step in position.terms))
    sources = draft.constant(sum(grids, np.array(position.offset)))
    shape = (*x.shape[:axis], *sources.shape, *x.shape[axis + 1 :])
    return draft.add("Gather", x, sources, shape=shape, axis=axis)
