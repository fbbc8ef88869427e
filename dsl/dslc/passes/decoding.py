"""Turns a causal model's graph over a whole sequence into one over a few new positions.

Working back from the output, each node is asked for its *part* at the new positions along some
axis, or for its *whole*. Most operations compute a part from their operands' parts. Where one needs
the whole of a value that grows with the sequence, as attention needs its keys and values, that
value becomes state, into which each run writes its part. A scan keeps its carry as state. Whatever
fits no rule is computed whole and then cut, which is slower but still right. So is a value that
looks ahead, since its part is not final when it is first computed.
"""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from dslc.ir import Graph, Node, Shape, ops
from dslc.ir.composites import expand_composites
from dslc.ir.origin import origin_scope
from dslc.ir.primitives.call import Result, result
from dslc.ir.primitives.custom import CustomGradient
from dslc.ir.primitives.leaves import Fill, Iota
from dslc.ir.primitives.scan import Scan
from dslc.ir.primitives.view import Reshape, View
from dslc.passes.time_axes import MERGED, TIME, WHOLE, Demand, lined_up, lookaheads, time_axes
from dslc.sizes import Size

TOKENS = "@tokens"  # the input of a whole sequence, `[1, length]`
POSITION = "@position"  # state: how many tokens have been read. Writing 0 starts a new sequence.
CACHE = "@cache"  # starts the names of all other state


class Sequential:
    """A graph from `TOKENS` to outputs at each position. Unless it `caches`, only they are kept."""

    def __init__(self, graph: Graph, caches: bool = True) -> None:
        graph = expand_composites(graph)  # a cache lies between attention's parts
        self.graph, self.tokens, self._caches = graph, graph.inputs[TOKENS], caches
        self.time_axes = time_axes(graph, self.tokens)
        self._lookaheads = lookaheads(graph, self.tokens, self.time_axes)

    @property
    def lookahead(self) -> int:
        """The farthest that any value looks ahead, where that is bounded."""
        return int(max(filter(math.isfinite, self._lookaheads.values())))

    def is_final(self, node: Node) -> bool:
        """Whether later tokens leave the part at earlier positions as it was."""
        return node is self.tokens or (self._caches and self._lookaheads.get(node, 0) <= 0)

    def step(self, new_tokens: Node) -> Graph:
        """The graph that reads these, `[1, count]`, and gives the outputs at their positions.

        The caller keeps the position within the length of the sequence.
        """
        return _Decoder(self, new_tokens).build()


class _Decoder:
    def __init__(self, sequential: Sequential, new_tokens: Node) -> None:
        self._sequential, self._graph, self._tokens = (
            sequential,
            sequential.graph,
            sequential.tokens,
        )
        self._new_tokens, count = new_tokens, new_tokens.shape[TIME]
        self._count: Size = count
        self._start = ops.input(POSITION, (), np.int32)
        self._positions = ops.iota(count) + self._start
        self._state = {POSITION: self._start + count}
        self._built: dict[tuple[Node, Demand], Node] = {}

    def build(self) -> Graph:
        demands = self._demands()
        for number, node in enumerate(self._graph.nodes):
            with origin_scope(node.origin):
                # A cache is filled from a direct part, and other parts are cut from the whole.
                axes = range(node.ndim)
                order = [*(axis for axis in axes if self._is_direct(node, axis)), WHOLE, *axes]
                for demand in (each for each in dict.fromkeys(order) if each in demands[node]):
                    self._built[node, demand] = self._build(node, demand, f"{CACHE}{number}")
        outputs = {name: self._built[x, TIME] for name, x in self._graph.outputs.items()}
        return Graph(outputs | self._state)

    def _demands(self) -> dict[Node, set[Demand]]:
        demands: dict[Node, set[Demand]] = defaultdict(set)
        for output in self._graph.outputs.values():
            demands[output].add(TIME)
        for node in reversed(self._graph.nodes):
            wanted, cached = demands[node], self._cached_axis(node)
            if not all(axis is None or self._is_direct(node, axis) for axis in wanted):
                wanted.add(WHOLE)
            if WHOLE in wanted and cached is not None:
                wanted.add(cached)
            for demand in wanted:
                if demand is None:
                    passed: list[Demand] = [WHOLE] * len(node.operands) if cached is None else []
                else:
                    passed = self._lined_up(node, demand) or []
                for operand, its_demand in zip(node.operands, passed, strict=False):
                    demands[operand].add(its_demand)
        return demands

    def _lined_up(self, node: Node, axis: int) -> list[Demand] | None:
        is_resumed = isinstance(node.op, Scan | Result)
        return None if is_resumed and not self._sequential.is_final(node) else lined_up(node, axis)

    def _is_direct(self, node: Node, axis: Demand) -> bool:
        """Whether this part is computed without the node's whole."""
        return axis is not None and (node is self._tokens or self._lined_up(node, axis) is not None)

    def _cached_axis(self, node: Node) -> int | None:
        """A value can be cached if it has one entry for each position, and only one time axis."""
        axis, *others = self._sequential.time_axes[node] or [MERGED]
        if others or axis == MERGED or node.shape[axis] != self._tokens.shape[TIME]:
            return None
        return axis if self._is_direct(node, axis) and self._sequential.is_final(node) else None

    def _build(self, node: Node, axis: Demand, name: str) -> Node:
        if axis is None:
            return self._whole(node, name)
        if node is self._tokens:
            return self._new_tokens
        demands = self._lined_up(node, axis)
        if demands is None:
            rows = ops.moveaxis(self._built[node, WHOLE], axis, 0)
            return ops.moveaxis(ops.gather(rows, self._positions), 0, axis)
        operands = [self._built[pair] for pair in zip(node.operands, demands, strict=False)]
        return self._part(node, axis, operands, name)

    def _whole(self, node: Node, name: str) -> Node:
        axis = self._cached_axis(node)
        if axis is None:
            return node.with_operands(self._built[x, WHOLE] for x in node.operands)
        new = ops.moveaxis(self._built[node, axis], axis, 0)
        cache = ops.input(name, (node.shape[axis], *new.shape[1:]), node.dtype)
        self._state[name] = ops.scatter(cache, self._positions, new, "set")
        return ops.moveaxis(self._state[name], 0, axis)

    def _part(self, node: Node, axis: int, operands: list[Node], name: str) -> Node:
        shape = self._shortened(node.shape, axis)
        match node.op:
            case Iota():
                return self._positions
            case Fill(value):
                return ops.full(shape, value, node.dtype)
            case View(_, index, fill):
                return ops.view(operands[0], shape, index, fill)
            case Reshape():
                return ops.reshape(operands[0], shape)
            case CustomGradient():
                return operands[0]
            case Scan() as scan:
                return self._resumed(scan, operands, name)
            case Result(output):
                return result(operands[0], output)
        return node.op(*operands)

    def _resumed(self, scan: Scan, operands: list[Node], name: str) -> Node:
        """A scan over the new positions, which goes on from where the last one stopped."""
        given = dict(zip(scan.names, operands, strict=True))
        for carry in scan.carries:
            kept = ops.input(f"{name}.{carry}", given[carry].shape, given[carry].dtype)
            given[carry] = ops.where(self._start > 0, kept, given[carry])
        call = replace(scan, length=self._count)(*given.values())
        self._state |= {f"{name}.{carry}": result(call, carry) for carry in scan.carries}
        return call

    def _shortened(self, shape: Shape, axis: int) -> Shape:
        return (*shape[:axis], self._count, *shape[axis + 1 :])
