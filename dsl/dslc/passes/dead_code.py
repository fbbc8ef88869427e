"""Drops what a loop stacks, carries or is given for nobody, and state that does not change.

A graph is only what its outputs need, so no other node can be dead.
"""

from collections import defaultdict
from dataclasses import replace

from dslc.ir import Graph, Node
from dslc.ir.graph import postorder
from dslc.ir.primitives.call import Result
from dslc.ir.primitives.leaves import Input
from dslc.ir.primitives.repeat import Carried, is_back_edge
from dslc.ir.primitives.scan import Scan


def eliminate_dead_code(graph: Graph) -> Graph:
    changing = {name: x for name, x in graph.outputs.items() if x is not graph.inputs.get(name)}
    return _trim_scans(_without_idle_back_edges(changing))


def _without_idle_back_edges(outputs: dict[str, Node]) -> Graph:
    idle = {name for name, x in outputs.items() if is_back_edge(name, x)}
    while True:  # one loop's back edge may need another loop
        graph = Graph({name: x for name, x in outputs.items() if name not in idle})
        carried = {x.op.name for x in graph.nodes if isinstance(x.op, Carried)}
        if idle.isdisjoint(carried):
            return graph
        idle -= carried


def _trim_scans(graph: Graph) -> Graph:
    live = set(graph.outputs.values())
    wanted: dict[Node, set[str]] = defaultdict(set)
    trimmed: dict[Node, Node] = {}
    for node in reversed(graph.nodes):
        if node in live:
            if isinstance(node.op, Result):
                wanted[node.operands[0]].add(node.op.name)
            elif isinstance(node.op, Scan):
                trimmed[node] = _trim(node, node.op, wanted[node])
            live.update(trimmed.get(node, node).operands)

    replaced: dict[Node, Node] = {}
    for node in filter(live.__contains__, graph.nodes):
        kept = trimmed.get(node, node)
        replaced[node] = kept.with_operands(replaced[operand] for operand in kept.operands)
    return Graph({name: replaced[node] for name, node in graph.outputs.items()})


def _trim(call: Node, op: Scan, wanted: set[str]) -> Node:
    needed: set[str] = set()
    while wanted != needed:  # a wanted output may read a carry, which is then wanted too
        needed = wanted
        nodes = postorder(x for name, x in op.body.outputs.items() if name in needed)
        wanted = needed | {node.op.name for node in nodes if isinstance(node.op, Input)}
    body = _trim_scans(Graph({name: x for name, x in op.body.outputs.items() if name in needed}))
    operands = {name: x for name, x in zip(op.names, call.operands, strict=True) if name in needed}
    sequences = tuple(name for name in op.sequences if name in needed)
    pruned = replace(op, body=body, names=tuple(operands), sequences=sequences)
    return Node(pruned, tuple(operands.values()), call.type, call.origin)
