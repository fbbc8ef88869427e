"""Whether a graph treats each row of a batch on its own.

If it does, a batch may be padded, or split among ranks. The test needs few rules of its own: build
the graph for two numbers of rows, and see how the shape of each node grows.
"""

from collections.abc import Callable
from dataclasses import dataclass

from dslc.ir import Graph, IRError, Node, ops
from dslc.ir.primitives.leaves import Fill
from dslc.ir.primitives.scan import Scan
from dslc.ir.primitives.view import View
from dslc_runtime.errors import DslcError

FEW, MANY = 1009, 1013  # primes, which a model's own sizes are unlikely to equal or divide


@dataclass(frozen=True)
class Mixing:
    """Why rows are not independent."""

    reason: str


def row_axes(build: Callable[[int], Graph]) -> dict[str, int | None] | Mixing:
    """The axis of each output that counts rows, if it has one."""
    try:
        few, many = build(FEW), build(MANY)
    except (DslcError, IRError):
        return Mixing("it works for only one size of batch")
    if [type(node.op) for node in few.nodes] != [type(node.op) for node in many.nodes]:
        return Mixing("what it computes depends on the size of the batch")

    twins = dict(zip(few.nodes, many.nodes, strict=True))
    holding: set[Node] = set()  # the nodes that hold something of each row
    for node, twin in twins.items():
        if isinstance(node.op, Fill) and isinstance(twin.op, Fill):
            if repr(node.op.value) != repr(twin.op.value):  # NaN equals itself here
                return Mixing(f"layer {node.layer!r} depends on the other rows of its batch")
        elif isinstance(node.op, ops.Input):
            if node.shape != twin.shape:
                holding.add(node)
        elif not holding.isdisjoint(node.operands):
            if not _keeps_rows_apart(node, twin):
                return Mixing(f"layer {node.layer!r} depends on the other rows of its batch")
            holding.add(node)
    return {name: next(iter(_grown(x, twins[x])), None) for name, x in few.outputs.items()}


def _grown(node: Node, twin: Node) -> list[int]:
    return [axis for axis in range(node.ndim) if node.shape[axis] != twin.shape[axis]]


def _keeps_rows_apart(node: Node, twin: Node) -> bool:
    if isinstance(node.op, Scan) and isinstance(twin.op, Scan):
        return node.op.length == twin.op.length
    if isinstance(node.op, View):
        moved = (node.op.index[axis] for axis in _grown(node.operands[0], twin.operands[0]))
        if any(index.offset for index in moved):
            return False
    return node.size * MANY == twin.size * FEW
