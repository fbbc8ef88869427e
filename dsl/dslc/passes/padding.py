"""Keeps one copy of a tensor that a convolution reads padded: its other users read that too."""

from dslc.ir import Graph, Node, ops
from dslc.ir.affine import Affine
from dslc.ir.primitives.contract import Contract
from dslc.ir.primitives.elementwise import Elementwise
from dslc.ir.primitives.view import Partition, Reshape, View
from dslc.ir.rewrite import rebuild, rewrite
from dslc.passes.views import VIEW_RULES, as_view, is_padded
from dslc.sizes import at_most


def share_padded_copies(graph: Graph) -> Graph:
    read = (as_view(x)[0] for y in graph.nodes if isinstance(y.op, Contract) for x in y.operands)
    copies: dict[Node, Node] = {}
    for padded in filter(interior, read):
        (x,) = padded.operands
        is_stored_anyway = any(isinstance(user.op, Reshape) for user in graph.users[x])
        if isinstance(x.op, Elementwise) and len(graph.users[x]) > 1 and not is_stored_anyway:
            copies.setdefault(x, padded)
    if not copies:
        return graph
    rebuilt: dict[Node, Node] = {}

    def through_copy(node: Node, new: Node) -> Node:
        if node in copies:
            padded = rebuilt[copies[node]] = copies[node].with_operands([new])
            return ops.view(padded, node.shape, interior(copies[node]) or ())
        return rebuilt.get(node, new)

    return rewrite(rebuild(graph, through_copy), VIEW_RULES)


def interior(node: Node) -> list[Affine] | None:
    """Where a view that only adds margins has its operand's elements; None for any other node."""
    if not isinstance(node.op, View) or isinstance(node.op, Partition) or not is_padded(node):
        return None
    index = {axis: Affine() for axis, size in enumerate(node.shape) if size == 1}
    for own, (position, size) in enumerate(zip(node.op.index, node.operands[0].shape, strict=True)):
        before = -position.offset
        match position.terms:
            case ((axis, 1),) if at_most(0, before) and at_most(before + size, node.shape[axis]):
                index[axis] = Affine.along(own) + before
            case () if size == 1 and before == 0:
                pass
            case _:
                return None
    return [index[axis] for axis in range(node.ndim)] if len(index) == node.ndim else None
