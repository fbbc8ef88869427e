"""Computing a part of the forward pass again for its gradient, in place of keeping its values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dslc.ir import Node, TensorType, ops
from dslc.ir.affine import Affine
from dslc.ir.composites import Composite
from dslc.ir.graph import postorder
from dslc.ir.primitives.elementwise import Elementwise


@dataclass(frozen=True)
class Recomputed(Composite):
    """Its first operand. Gradients read a second copy of what lies between that and the others."""

    def infer(self, *operands: TensorType) -> TensorType:
        return operands[0]

    def expand(self, *operands: Node) -> Node:
        return operands[0]

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        return [cotangent, *[None] * (len(node.operands) - 1)]


def second_copies(marker: Node, cotangent: Node, current: Mapping[Node, Node]) -> dict[Node, Node]:
    """Of the nodes that a `Recomputed` covers. Those of an enclosing one are `current`."""
    y, *inputs = marker.operands
    covered = postorder([y], known=inputs)
    draws = [x.operands[-1] for x in covered if x.op == Elementwise("uniform")]
    sources = [*(x for x in inputs if x.dtype.kind == "f"), *draws]
    copies = {x: _after(current.get(x, x), cotangent) for x in sources}
    for node in covered:
        if node not in copies and any(x in copies for x in node.operands):
            operands = tuple(copies.get(x) or current.get(x, x) for x in node.operands)
            origin = replace(node.origin, stage="backward")
            copies[node] = Node(node.op, operands, node.type, origin)
    return {node: copy for node, copy in copies.items() if node not in sources}


def _after(x: Node, other: Node) -> Node:
    """`x`, in a form that no pass can merge with it, nor any target compute before `other`.

    The test is of two elements: a scalar would share a kernel with the optimizer's, and delay them.
    """
    index = [Affine.along(0) if axis == other.ndim - 1 else Affine() for axis in range(other.ndim)]
    return ops.where((ops.view(other, [2], index) > 0)[0], x, x)
