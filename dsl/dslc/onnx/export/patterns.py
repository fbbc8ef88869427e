"""Composites that ONNX has an operator for. Each is found by building it again and comparing."""

from dslc.ir import Node, ops
from dslc.ir.primitives.reduce import Reduce
from dslc.ir.primitives.view import View
from dslc.ir.types import IRError
from dslc.nn.pooling import Window


def pooled_window(reduction: Node) -> Window | None:
    """The window, if this node sums or takes the maximum over each of `ops.windows`."""
    op, (view,) = reduction.op, reduction.operands
    if not (isinstance(op, Reduce) and isinstance(view.op, View) and view.dtype.kind == "f"):
        return None
    (x,), rank = view.operands, len(op.axes)
    if rank > min(x.ndim, 3) or op.axes != tuple(range(x.ndim, view.ndim)):
        return None
    sliding = list(enumerate(view.op.index))[-rank:]
    strides = [max(1, position.coefficient(axis)) for axis, position in sliding]
    dilations = [max(1, position.coefficient(axis + rank)) for axis, position in sliding]
    if not (op.function == "maximum" or (op.function == "add" and max(dilations) == 1)):
        return None
    window = Window(view.shape[-rank:], strides, [(0, 0)] * rank, dilations)
    try:
        return window if ops.windows(x, window.sizes, strides, dilations).op == view.op else None
    except IRError:
        return None
