"""Graphs with repeated blocks: which loop computes each node, and how to unroll them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from dslc.ir.graph import Graph, Node, Primitive
from dslc.ir.primitives.call import Call
from dslc.ir.primitives.collective import Collective
from dslc.ir.primitives.leaves import Constant, Input
from dslc.ir.primitives.repeat import (
    Carried,
    Copies,
    CopyConstant,
    CopyInput,
    CopyOutput,
    Final,
    OverCopies,
    Shared,
    Sweep,
    copies_of,
    is_back_edge,
)
from dslc.ir.types import TensorType, require


@dataclass(frozen=True)
class Sweeps:
    """Both tables are empty for a graph that repeats nothing."""

    earliest: Mapping[Node, Sweep]  # that can compute each node with a value for each copy
    after: Mapping[Node, frozenset[Sweep]]  # those that must be over before a node is computed


def has_repeats(graph: Graph) -> bool:
    return any(isinstance(node.op, OverCopies | CopyInput) for node in graph.nodes)


def find_sweeps(graph: Graph) -> Sweeps:
    earliest: dict[Node, Sweep] = {}
    after: dict[Node, frozenset[Sweep]] = {}
    for node in graph.nodes if has_repeats(graph) else ():
        after[node] = frozenset().union(*(after[x] for x in node.operands))
        bounds = [earliest[x] for x in node.operands if x in earliest]
        match node.op:
            case Final(sweep):
                require(
                    all(x.number <= sweep.number for x in bounds), "a loop needs its own result"
                )
                after[node] |= {sweep}
                continue
            case Carried(sweep) | Collective(sweep=Sweep() as sweep):
                bounds.append(sweep)
            case CopyInput() | CopyConstant() | CopyOutput() | Shared():
                bounds.append(Sweep(node.op.copies, 0))
        if bounds:
            copies = bounds[0].copies
            require(all(x.copies == copies for x in bounds), "two repeated blocks are mixed")
            over = (x.number + 1 for x in after[node] if x.copies == copies)
            earliest[node] = Sweep(copies, max([*(x.number for x in bounds), *over]))
    return Sweeps(earliest, after)


def types_by_name(nodes: Mapping[str, Node]) -> dict[str, TensorType]:
    """Of a graph's inputs or outputs, with those of every copy."""
    return {
        each: x.type
        for name, x in nodes.items()
        if not is_back_edge(name, x)
        for each in _names(name, copies_of(x))
    }


def _names(name: str, copies: Copies | None) -> list[str]:
    return [copies.named(name, copy) for copy in range(copies.count)] if copies else [name]


def unroll(graph: Graph) -> Graph:
    """The same computation, with nodes of its own for each copy."""
    if not has_repeats(graph):
        return graph
    unrolling = _Unrolling(graph)
    return Graph(
        {
            each: unrolling.node(x, copy)
            for name, x in graph.outputs.items()
            if not is_back_edge(name, x)
            for copy, each in enumerate(_names(name, copies_of(x)))
        }
    )


_Instance = tuple[Node, int]  # a node in one copy; in copy 0 if it is the same for all


class _Unrolling:
    def __init__(self, graph: Graph) -> None:
        self._copies = {node: sweep.copies for node, sweep in find_sweeps(graph).earliest.items()}
        self._next = {x.op.name: x.operands[0] for x in graph.nodes if isinstance(x.op, Final)}
        self._built: dict[_Instance, Node] = {}

    def node(self, root: Node, copy: int) -> Node:
        wanted = self._instance(root, copy)
        pending = [wanted]
        while pending:
            sources = self._sources(*pending[-1])
            if missing := [x for x in sources if x not in self._built]:
                pending += reversed(missing)
            elif (instance := pending.pop()) not in self._built:
                self._built[instance] = self._build(*instance, [self._built[x] for x in sources])
        return self._built[wanted]

    def _instance(self, node: Node, copy: int) -> _Instance:
        return node, copy if node in self._copies else 0

    def _sources(self, node: Node, copy: int) -> list[_Instance]:
        match node.op:
            case Final(sweep):
                copy = 0 if sweep.reverse else sweep.copies.count - 1
            case Carried(sweep, name):
                previous = copy + 1 if sweep.reverse else copy - 1
                if previous in range(sweep.copies.count):
                    return [self._instance(self._next[name], previous)]
        return [self._instance(x, copy) for x in node.operands]

    def _build(self, node: Node, copy: int, operands: list[Node]) -> Node:
        if isinstance(node.op, OverCopies) and operands:
            return operands[0]
        if node not in self._copies:
            return node.with_operands(operands)
        return _in_copy(node, operands, self._copies[node], copy)


def _in_copy(node: Node, operands: list[Node], copies: Copies, copy: int) -> Node:
    op: Primitive = node.op
    match op:
        case CopyInput(name, shape, dtype):
            op = Input(copies.named(name, copy), shape, dtype)
        case CopyConstant(_, values):
            op = Constant(values[copy])
        case Collective():
            op = replace(op, sweep=None)
        case Call(body):
            inner: dict[Node, Node] = {}
            for x in body.nodes:
                inner[x] = _in_copy(x, [inner[each] for each in x.operands], copies, copy)
            op = replace(op, body=Graph({name: inner[x] for name, x in body.outputs.items()}))
    origin = node.origin
    if copies.owns(origin.layer):
        origin = replace(origin, layer=copies.named(origin.layer, copy))
    return Node(op, tuple(operands), node.type, origin)
