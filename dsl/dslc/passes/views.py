"""What passes need to know of views, and the rules that simplify them."""

from collections.abc import Sequence

from dslc.ir import Node, ops
from dslc.ir.affine import Affine, identity_index
from dslc.ir.primitives.leaves import Fill
from dslc.ir.primitives.view import Partition, Reshape, View
from dslc.ir.types import Shape, row_major_strides
from dslc.sizes import divide_exactly, estimate


def is_padded(node: Node) -> bool:
    return isinstance(node.op, View) and node.op.pads(node.operands[0].shape)


def as_view(node: Node) -> tuple[Node, tuple[Affine, ...]]:
    """The node beneath all unpadded views, and the index that they read it at."""
    index = identity_index(node.shape)
    while isinstance(node.op, View) and not is_padded(node):
        index = tuple(position.substitute(index) for position in node.op.index)
        node = node.operands[0]
    return node, index


def strides(node: Node) -> list[int]:
    """About how far each axis moves in the node beneath the views, were that in memory."""
    base, index = as_view(node)
    offset = Affine.dot(index, row_major_strides(base.shape))
    return [estimate(offset.coefficient(axis)) for axis in range(node.ndim)]


def splitting_index(source: Shape, target: Shape) -> list[Affine] | None:
    """The index of a reshape that only splits axes, or adds and drops those of size 1."""
    index = []
    remaining = list(enumerate(target))
    for size in source:
        position = Affine()
        while size not in (0, 1):
            axis, part = remaining.pop(0)
            if (rest := divide_exactly(size, part)) is None:
                return None
            size = rest
            position += Affine.along(axis) * size
        index.append(position)
    return index


def reorder(x: Node, order: Sequence[int]) -> Node:
    permuted = ops.permute(x, order)
    return compose_views(permuted) or permuted


def compose_views(node: Node) -> Node | None:
    """Padding stays a view of its own: a product reads padding faster than it tests bounds."""
    if not isinstance(node.op, View) or isinstance(node.op, Partition):
        return None
    (inner,) = node.operands
    if not isinstance(inner.op, View) or is_padded(inner):
        return None
    (base,) = inner.operands
    # An index that leaves `inner` must leave `base` too, or the padding would be lost.
    whole = set(zip(inner.op.index, base.shape, strict=True))
    for axis, (position, size) in enumerate(zip(node.op.index, inner.shape, strict=True)):
        if not position.stays_below(size, node.shape) and (Affine.along(axis), size) not in whole:
            return None
    index = [position.substitute(node.op.index) for position in inner.op.index]
    return ops.view(base, node.shape, index, node.op.fill)


def move_fill(node: Node) -> Node | None:
    match node.op, [x.op for x in node.operands]:
        case View(fill=fill), [Fill(value)] if fill == value or not is_padded(node):
            return ops.full_like(node, value)
        case Reshape(), [Fill(value)]:
            return ops.full_like(node, value)
    return None


def compose_reshapes(node: Node) -> Node | None:
    if isinstance(node.op, Reshape) and isinstance(node.operands[0].op, Reshape):
        return ops.reshape(node.operands[0].operands[0], node.shape)
    return None


VIEW_RULES = [move_fill, compose_views, compose_reshapes]
