"""Computes once what the graph spells twice."""

from dslc.ir import Graph, Node
from dslc.ir.graph import Primitive
from dslc.ir.primitives.elementwise import Elementwise
from dslc.ir.rewrite import map_scan_bodies, rebuild

COMMUTATIVE = {Elementwise(function) for function in ("add", "mul", "equal", "not_equal")}


def eliminate_common_subexpressions(graph: Graph) -> Graph:
    first: dict[tuple[Primitive, tuple[Node, ...] | frozenset[Node]], Node] = {}

    def earliest(_: Node, node: Node) -> Node:
        operands = frozenset(node.operands) if node.op in COMMUTATIVE else node.operands
        return first.setdefault((node.op, operands), node)

    return rebuild(map_scan_bodies(graph, eliminate_common_subexpressions), earliest)
