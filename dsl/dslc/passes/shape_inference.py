"""Draws the consequences of the shapes: empty tensors, axes of size 1, free reshapes."""

from dslc.ir import Graph, Node, ops
from dslc.ir.primitives.call import Call
from dslc.ir.primitives.contract import Contract
from dslc.ir.primitives.elementwise import Cast, Elementwise
from dslc.ir.primitives.indexing import Scatter
from dslc.ir.primitives.leaves import Fill, Input
from dslc.ir.primitives.reduce import Reduce, neutral_element
from dslc.ir.primitives.repeat import OverCopies
from dslc.ir.primitives.view import Reshape, View
from dslc.ir.rewrite import rewrite
from dslc.passes.canonicalize import drop_identity
from dslc.passes.views import VIEW_RULES, as_view, splitting_index


def infer_shapes(graph: Graph) -> Graph:
    rules = [_empty, _nothing_to_sum, _reshape_as_view, _before_broadcast, _smaller_product]
    return rewrite(graph, [*rules, *VIEW_RULES, drop_identity])


def _empty(node: Node) -> Node | None:
    if isinstance(node.op, Fill | Input | Call | OverCopies):
        return None
    if node.size == 0:
        return ops.full_like(node, 0)
    match node.op, [x.size for x in node.operands]:
        case View(fill=fill), [0]:
            return ops.full_like(node, fill)
        case Reduce(function), [0]:
            return ops.full_like(node, neutral_element(function, node.dtype))
        case Contract(), [0, _]:
            return ops.full_like(node, 0)
        case Scatter(), [_, 0, *_]:
            return node.operands[0]
    return None


def _nothing_to_sum(node: Node) -> Node | None:
    """Reducing single elements is a view, and contracting them is an elementwise product."""
    if isinstance(node.op, Reduce) and node.operands[0].size == node.size:
        return ops.reshape(node.operands[0], node.shape)
    if not isinstance(node.op, Contract):
        return None
    result = node.op.result
    factors = []
    for subscript, x in zip((node.op.left, node.op.right), node.operands, strict=True):
        if any(size != 1 for c, size in zip(subscript, x.shape, strict=True) if c not in result):
            return None
        kept = [letter for letter in subscript if letter in result]
        x = x[tuple(slice(None) if letter in result else 0 for letter in subscript)]
        x = ops.permute(x, [kept.index(letter) for letter in result if letter in kept])
        factors.append(x[tuple(slice(None) if letter in kept else None for letter in result)])
    return factors[0] * factors[1]


def _reshape_as_view(node: Node) -> Node | None:
    if not isinstance(node.op, Reshape):
        return None
    (x,) = node.operands
    index = splitting_index(x.shape, node.shape)
    return None if index is None else ops.view(x, node.shape, index)


def _before_broadcast(node: Node) -> Node | None:
    """A function of operands that are all broadcast along an axis need not be computed along it."""
    if not isinstance(node.op, Elementwise | Cast):
        return None
    tensors = [x for x in node.operands if not isinstance(x.op, Fill)]
    moving = {axis for x in tensors for position in as_view(x)[1] for axis in position.axes}
    if not tensors or all(size == 1 or axis in moving for axis, size in enumerate(node.shape)):
        return None
    corner = tuple(slice(None) if axis in moving else 0 for axis in range(node.ndim))
    small = node.op(*(x[corner] for x in node.operands))
    still = [axis for axis in range(node.ndim) if axis not in moving]
    return ops.broadcast_to(ops.expand_dims(small, still), node.shape)


def _smaller_product(node: Node) -> Node | None:
    """A product need not run along an axis that an operand is broadcast on, as after a mean.

    If the axis is summed, the other operand is summed first.
    """
    if not isinstance(op := node.op, Contract):
        return None
    for side, (own, other) in enumerate([(op.left, op.right), (op.right, op.left)]):
        x, y = node.operands[side], node.operands[1 - side]
        moving = {axis for position in as_view(x)[1] for axis in position.axes}
        for axis, c in enumerate(own):
            if axis in moving or x.shape[axis] == 1 or (c in other and c in op.result):
                continue
            equation = f"{own.replace(c, '')},{other}->{op.result.replace(c, '')}"
            small = ops.einsum(equation, x[(*[slice(None)] * axis, 0)], y)
            spread = ops.expand_dims(small, [op.result.index(c)] if c in op.result else [])
            return ops.broadcast_to(spread, node.shape)
    return None
