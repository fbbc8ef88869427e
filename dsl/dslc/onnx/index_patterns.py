"""Indices that only count through an axis. PyTorch exports `x[rows, columns]` with such indices.

As a view, that gather shows that rows stay apart, and needs no check.
"""

from dslc.ir import Node, ops
from dslc.ir.affine import Affine
from dslc.ir.primitives.elementwise import Cast, Elementwise
from dslc.ir.primitives.leaves import Fill, Iota
from dslc.ir.primitives.view import Reshape, View


def gather_as_view(x: Node, indices: Node) -> Node | None:
    """`x[indices]`, if they are the row-major positions of some of their own axes."""
    index = _affine(indices)
    if index is None or index.offset != 0:
        return None
    axis_with = {step: axis for axis, step in index.terms}
    digits, stride = list[int](), 1
    while stride in axis_with:
        digits.insert(0, axis_with.pop(stride))
        stride *= indices.shape[digits[0]]
    if len(digits) < len(index.terms) or stride != x.shape[0]:
        return None
    split = ops.reshape(x, [*(indices.shape[axis] for axis in digits), *x.shape[1:]])
    shape = (*indices.shape, *x.shape[1:])
    return ops.view(split, shape, [*map(Affine.along, [*digits, *range(indices.ndim, len(shape))])])


def _affine(x: Node) -> Affine | None:
    """Each element of a signed integer tensor, in terms of its position."""
    if x.dtype.name not in ("int32", "int64"):
        return None
    match x.op:
        case Fill(value):
            return Affine(value)  # type: ignore[arg-type]
        case Iota():
            return Affine.along(0)
        case Cast():
            return _affine(x.operands[0])
        case Reshape() if (inner := _affine(x.operands[0])) and not inner.terms:
            return inner
        case View(_, index) if not x.op.pads(x.operands[0].shape):
            inner = _affine(x.operands[0])
            return inner and inner.substitute(index)
        case Elementwise("add" | "mul" as function):
            if not ((a := _affine(x.operands[0])) and (b := _affine(x.operands[1]))):
                return None
            if function == "add":
                return a + b
            if not (a.terms and b.terms):
                return a * b.offset if a.terms else b * a.offset
    return None
