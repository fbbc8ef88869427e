"""Groups nodes into kernels.

Each root (see `materialize`) joins the loops of a group that it reads, if it reads that group's
values just where those loops compute them. So activations and optimizer updates land in a
product's epilogue, and a softmax or a norm with its reductions is one pass over each row.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field

from dslc.ir import Graph, Node, Shape, ops
from dslc.ir.affine import Affine, identity_index
from dslc.ir.graph import postorder
from dslc.ir.origin import origin_scope
from dslc.ir.primitives.call import Fused, result
from dslc.ir.primitives.contract import Contract
from dslc.ir.primitives.indexing import Scatter
from dslc.ir.primitives.leaves import Constant, Input
from dslc.ir.primitives.reduce import Reduce
from dslc.ir.primitives.repeat import Carried, CopyConstant, CopyOutput, Final, is_back_edge
from dslc.ir.primitives.view import View
from dslc.ir.repeats import Sweeps, find_sweeps
from dslc.ir.rewrite import map_scan_bodies
from dslc.passes.access import Index, own_loops, reads
from dslc.passes.materialize import find_roots, is_memory
from dslc.passes.schedule import storage_of
from dslc.sizes import estimate

MOST_NODES = 120  # in a group; longer kernels are slow to compile
SMALL = 4096  # elements; the order in which so few are visited does not matter

Reads = list[tuple[Node, Index | None]]


@dataclass(eq=False)
class _Group:
    sizes: Shape
    inner: tuple[int, ...]
    turn: int  # groups run in this order
    region: Hashable = None  # see `_Grouping._region`
    members: dict[Node, Index] = field(default_factory=dict)
    nodes: int = 0
    is_read: bool = False  # until another group reads it, it can move to the end

    @property
    def outer(self) -> list[int]:
        return [loop for loop in range(len(self.sizes)) if loop not in self.inner]

    def has(self, kind: type) -> bool:
        return isinstance(next(iter(self.members)).op, kind)


def fuse(graph: Graph) -> Graph:
    graph = _with_own_outputs(map_scan_bodies(graph, fuse))
    sweeps = find_sweeps(graph)
    roots, stored = find_roots(graph, sweeps)
    grouping = _Grouping(roots | set(filter(is_memory, graph.nodes)), sweeps)
    for turn, node in enumerate(graph.nodes):
        if node in grouping.sources:
            grouping.place(node, turn)
    return _outline(graph, grouping, stored | grouping.exported)


def _with_own_outputs(graph: Graph) -> Graph:
    """Makes a copy of each output that has a place already, or is another output too."""
    outputs: dict[str, Node] = {}
    taken: set[Node] = set()
    for name, x in graph.outputs.items():
        source = storage_of(x)
        is_placed = isinstance(source.op, Input | Constant | CopyConstant | Carried | Final)
        is_borrowed = (is_placed or source in taken) and not is_back_edge(name, x)
        outputs[name] = _copied(x) if is_borrowed else x
        taken.add(source)
    return Graph(outputs)


def _copied(x: Node) -> Node:
    if isinstance(x.op, CopyOutput):
        return x.with_operands(map(_copied, x.operands))
    return View(x.shape, identity_index(x.shape))(x)


class _Grouping:
    def __init__(self, sources: set[Node], sweeps: Sweeps) -> None:
        self.sources = sources  # the roots, and what is in memory anyway
        self.group_of: dict[Node, _Group] = {}
        self.exported: set[Node] = set()
        self._sweeps = sweeps
        self._latest: dict[tuple[Shape, Hashable], _Group] = {}  # by loop sizes and region
        self._newest: _Group | None = None
        self._reducing: dict[tuple[Node, Index | None], _Group] = {}  # by what they sweep

    def place(self, node: Node, turn: int) -> None:
        if is_memory(node):
            if node.operands:
                self._enter(_Group((), (), turn), node, (), [(x, None) for x in node.operands])
            return
        sizes, inner, index = own_loops(node)
        found = list(reads(node, index, inner, self.sources))
        read = [(x, at) for x, at in found if x in self.group_of]
        for group in [*self._candidates(node, sizes, read), *self._alike(node, sizes, found)]:
            loops = _match_loops(node, sizes, inner, read, group)
            if loops is None:
                continue
            others = {self.group_of[x] for x, _ in read} - {group}
            if any(other.turn > group.turn for other in others):
                if group.is_read:
                    continue
                group.turn = turn
            group.inner = group.inner or tuple(loops[loop] for loop in inner)
            self._enter(group, node, _renumber(index, loops), read)
            return
        region = self._region(node)
        self._newest = self._latest[sizes, region] = _Group(sizes, inner, turn, region)
        self._enter(self._newest, node, index, read)
        if isinstance(node.op, Reduce):
            self._reducing |= dict.fromkeys(_swept(sizes, found), self._newest)

    def _alike(self, node: Node, sizes: Shape, found: Reads) -> list[_Group]:
        """Reductions that sweep a large tensor in the same way can share the sweep."""
        swept = _swept(sizes, found) if isinstance(node.op, Reduce) else []
        groups = (self._reducing[each] for each in swept if each in self._reducing)
        place = sizes, self._region(node)
        return [g for g in groups if (g.sizes, g.region) == place and g.nodes < MOST_NODES]

    def _region(self, node: Node) -> Hashable:
        """A kernel lies within one loop over a block's copies, or between the same such loops."""
        return self._sweeps.earliest.get(node) or self._sweeps.after.get(node)

    def _candidates(self, node: Node, sizes: Shape, read: Reads) -> list[_Group]:
        if isinstance(node.op, Contract | Scatter):
            return []
        producers = {self.group_of[x] for x, _ in read if not is_memory(x)}
        region = self._region(node)
        groups = sorted((g for g in producers if g.region == region), key=lambda g: -g.turn)
        # Unconnected neighbours of one size share a loop too: a cell's gates, a step's scalars.
        sibling = self._latest.get((sizes, region))
        if sibling is not None and (sibling is self._newest or not sizes):
            # Two layers' long sums would keep what both read alive until the later is ready.
            is_long_sum = isinstance(node.op, Reduce) and estimate(math.prod(sizes)) > SMALL
            if not is_long_sum or node.layer == next(iter(sibling.members)).layer:
                groups.append(sibling)
        return [g for g in groups if g.nodes < MOST_NODES and not g.has(Scatter)]

    def _enter(self, group: _Group, node: Node, index: Index, read: Reads) -> None:
        group.members[node] = index
        group.nodes += 1 + len(postorder(node.operands, known=self.sources))
        self.group_of[node] = group
        for source, _ in read:
            if self.group_of.get(source, group) is not group:
                self.group_of[source].is_read = True
                self.exported.add(source)


def _swept(sizes: Shape, found: Reads) -> Reads:
    """The large tensors, of which each step of the loops reads another element."""
    size = math.prod(sizes)
    return [(x, at) for x, at in found if estimate(x.size) >= estimate(size) > SMALL]


def _renumber(index: Index, loops: list[int]) -> Index:
    return tuple(position.substitute([Affine.along(loop) for loop in loops]) for position in index)


def _match_loops(
    node: Node, sizes: Shape, inner: tuple[int, ...], read: Reads, group: _Group
) -> list[int] | None:
    """For each of a node's own loops, the group's loop that it becomes; None if it cannot join."""
    shared = [(at, group.members[x]) for x, at in read if x in group.members]
    known: dict[int, int] = {}
    for ours, theirs in shared:
        if ours is None:
            return None
        for a, b in zip(ours, theirs, strict=True):
            if len(a.axes) == len(b.axes) == 1:
                known[a.axes[0]] = b.axes[0]
    spare = [loop for loop in range(len(group.sizes)) if loop not in known.values()]
    if len(sizes) - len(known) > len(spare):
        return None
    loops = [known[loop] if loop in known else spare.pop(0) for loop in range(len(sizes))]
    if tuple(group.sizes[loop] for loop in loops) != sizes:
        return None
    if any(ours is None or _renumber(ours, loops) != theirs for ours, theirs in shared):
        return None

    spans_all = sorted(loops) == list(range(len(group.sizes))) and not group.has(Contract)
    if not isinstance(node.op, Reduce):
        return loops if spans_all or sorted(loops) == group.outer else None
    reduced = tuple(loops[loop] for loop in inner)
    if group.inner:
        return loops if spans_all and reduced == group.inner else None
    along_rows = reduced == tuple(range(len(sizes)))[-len(reduced) :] and len(reduced) < len(sizes)
    return loops if spans_all and (along_rows or estimate(math.prod(sizes)) <= SMALL) else None


def _outline(graph: Graph, grouping: _Grouping, stored: set[Node]) -> Graph:
    """The graph, with a Fused call for each group."""
    replaced: dict[Node, Node] = {}
    for group in sorted(set(grouping.group_of.values()), key=lambda group: group.turn):
        first = next(iter(group.members))
        if is_memory(first):
            replaced[first] = first.with_operands(replaced.get(x, x) for x in first.operands)
            continue
        outputs = {f"y{n}": x for n, x in enumerate(x for x in group.members if x in stored)}
        body, operands = _body(outputs, group, grouping.sources)
        indices = tuple(group.members[x] for x in outputs.values())
        op = Fused(body, tuple(operands), group.sizes, group.inner, indices)
        with origin_scope(first.origin):
            call = op(*(replaced.get(x, x) for x in operands.values()))
        for name, node in outputs.items():
            # An activation or a residual sum says less about a result than the part that it ends.
            is_vague = node.layer == first.layer and not node.origin.part
            with origin_scope(first.origin if is_vague else node.origin):
                replaced[node] = result(call, name)
    return Graph({name: replaced.get(node, node) for name, node in graph.outputs.items()})


def _body(
    outputs: dict[str, Node], group: _Group, sources: set[Node]
) -> tuple[Graph, dict[str, Node]]:
    """The graph that a group computes, and the nodes that it loads by name."""
    copies: dict[Node, Node] = {}
    operands: dict[str, Node] = {}
    for member in group.members:
        for node in [*postorder(member.operands, known=sources), member]:
            for x in node.operands:
                if x not in copies:
                    name = f"x{len(operands)}"
                    operands[name], copies[x] = x, ops.input(name, x.shape, x.dtype)
            copies.setdefault(node, node.with_operands(copies[x] for x in node.operands))
    return Graph({name: copies[node] for name, node in outputs.items()}), operands
