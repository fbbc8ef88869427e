"""Rewriting a graph by small rules."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace

from dslc.ir.graph import Graph, Node, Primitive, postorder
from dslc.ir.origin import origin_scope
from dslc.ir.primitives.scan import Scan

Rule = Callable[[Node], Node | None]


def rewrite(graph: Graph, rules: Sequence[Rule]) -> Graph:
    """Applies rules, operands before users and inside scans too, until none matches.

    A rule returns a replacement of the same type, or None. What it builds is rewritten in turn.
    Leaves stay as they are.
    """
    settled: dict[Node, Node] = {}

    def settle(root: Node) -> Node:
        for node in postorder([root], known=settled):
            current = node.with_operands(settled[operand] for operand in node.operands)
            replacement = _first_match(rules, current) if current.operands else current
            if replacement is not current:
                assert replacement.type == node.type, f"{node} became {replacement}"
                current = settle(replacement)
            settled[node] = settled[current] = current
        return settled[root]

    graph = map_scan_bodies(graph, lambda body: rewrite(body, rules))
    return Graph({name: settle(node) for name, node in graph.outputs.items()})


def _first_match(rules: Sequence[Rule], node: Node) -> Node:
    with origin_scope(node.origin):
        for rule in rules:
            if replacement := rule(node):
                return replacement
    return node


def rebuild(graph: Graph, build: Callable[[Node, Node], Node]) -> Graph:
    """One sweep. `build` maps a node, and its copy on the new operands, to its replacement."""
    replaced: dict[Node, Node] = {}
    for node in graph.nodes:
        with origin_scope(node.origin):
            replaced[node] = build(node, node.with_operands(replaced[x] for x in node.operands))
    return Graph({name: replaced[node] for name, node in graph.outputs.items()})


def map_scan_bodies(graph: Graph, transform: Callable[[Graph], Graph]) -> Graph:
    scans = {node.op for node in graph.nodes if isinstance(node.op, Scan)}
    if not scans:
        return graph
    changed: dict[Primitive, Scan] = {op: replace(op, body=transform(op.body)) for op in scans}
    return rebuild(
        graph, lambda node, new: changed[node.op](*new.operands) if node.op in scans else new
    )


def representatives(nodes: Iterable[Node], distinct: Container[Node] = ()) -> dict[Node, Node]:
    """For each of `nodes`, in order, the first that does the same to the same operands."""
    first: dict[tuple[Primitive, tuple[Node, ...]], Node] = {}
    chosen: dict[Node, Node] = {}
    for node in nodes:
        key = (node.op, tuple(chosen.get(operand, operand) for operand in node.operands))
        chosen[node] = node if node in distinct else first.setdefault(key, node)
    return chosen
