"""Composites that ONNX has an operator for. Each is found by comparing indices."""

from dslc.ir import Node
from dslc.ir.affine import Affine
from dslc.ir.primitives.reduce import Reduce
from dslc.ir.primitives.view import View
from dslc.nn.pooling import Window
from dslc.sizes import symbols_in


def pooled_window(reduction: Node) -> Window | None:
    """The window, if this node sums or takes the maximum over each of `ops.windows`."""
    op, (view,) = reduction.op, reduction.operands
    if not (isinstance(op, Reduce) and isinstance(view.op, View) and view.dtype.kind == "f"):
        return None
    (x,), rank = view.operands, len(op.axes)
    if rank > min(x.ndim, 3) or op.axes != tuple(range(x.ndim, view.ndim)):
        return None
    if symbols_in([*view.shape[-rank:], *(c for each in view.op.index for _, c in each.terms)]):
        return None
    sliding = list(enumerate(view.op.index))[-rank:]
    strides = [max(1, position.coefficient(axis)) for axis, position in sliding]
    dilations = [max(1, position.coefficient(axis + rank)) for axis, position in sliding]
    if not (op.function == "maximum" or (op.function == "add" and max(dilations) == 1)):
        return None
    window = Window(view.shape[-rank:], strides, [(0, 0)] * rank, dilations)
    shape, index = list(x.shape), [Affine.along(axis) for axis in range(x.ndim)]
    for (axis, _), size, stride, step in zip(
        sliding, window.sizes, strides, dilations, strict=True
    ):
        shape[axis] = (x.shape[axis] - (size - 1) * step - 1) // stride + 1
        index[axis] = index[axis] * stride + Affine.along(axis + rank) * step
    single = [axis for axis, size in enumerate(view.shape) if size == 1]
    expected = View((*shape, *window.sizes), tuple(each.without(single) for each in index))
    return window if (expected.shape, expected.index) == (view.shape, view.op.index) else None
