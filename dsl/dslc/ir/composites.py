"""Primitives that stand for a graph of simpler ones."""

from typing import Any

from dslc.ir import ops
from dslc.ir.graph import Graph, Node, Primitive
from dslc.ir.primitives.scan import Scan
from dslc.ir.rewrite import rewrite
from dslc_runtime.engine import Array


class Composite(Primitive):
    """It is kept whole for a target that has a better algorithm. To all others, it is expanded."""

    def expand(self, *operands: Node) -> Node:
        raise NotImplementedError

    def evaluate(self, *operands: Array) -> Any:
        return ops.evaluate_constant(self.expand(*map(ops.constant, operands)))


def expanded(node: Node) -> Node | None:
    return node.op.expand(*node.operands) if isinstance(node.op, Composite) else None


def expand_composites(graph: Graph) -> Graph:
    return rewrite(graph, [expanded]) if has_composites(graph) else graph


def has_composites(graph: Graph) -> bool:
    return any(
        has_composites(x.op.body) if isinstance(x.op, Scan) else isinstance(x.op, Composite)
        for x in graph.nodes
    )
