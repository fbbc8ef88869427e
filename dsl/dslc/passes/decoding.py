"""Turns a causal model's graph over a whole sequence into one over a few new positions.

Working back from the output, each node is asked for its *part* at the new positions along some
axis, or for its *whole*. Most operations compute a part from their operands' parts. Where one needs
the whole of a value that grows with the sequence, as attention needs its keys and values, that
value becomes state, into which each run writes its part. A scan keeps its carry as state. Whatever
fits no rule is computed whole and then cut, which is slower but still right.
"""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from dslc.ir import Graph, Node, Shape, ops
from dslc.ir.affine import Affine
from dslc.ir.origin import origin_scope
from dslc.ir.primitives.call import Result, result
from dslc.ir.primitives.contract import Contract, Convolve
from dslc.ir.primitives.custom import CustomGradient
from dslc.ir.primitives.elementwise import Cast, Elementwise
from dslc.ir.primitives.indexing import Gather
from dslc.ir.primitives.leaves import Fill, Iota
from dslc.ir.primitives.reduce import Reduce
from dslc.ir.primitives.scan import Scan
from dslc.ir.primitives.view import Reshape, View

POSITION = "@position"  # state: how many tokens have been read. Writing 0 starts a new sequence.
TIME = 1  # the axis of the tokens, and of the outputs
WHOLE = None
MERGED = -1  # stands for a time axis that has been mixed into others

Demand = int | None  # the axis along which only the new positions are wanted, or WHOLE


def new_tokens(count: int) -> str:
    """The input of a step. Steps of all sizes share one state, in which a name has one shape."""
    return f"@tokens:{count}"


def decoding_step(graph: Graph, tokens: str, count: int) -> Graph:
    """The graph that reads `count` more of `tokens`, and gives the outputs at their positions.

    The caller keeps the position within the length of the sequence that `graph` is built for.
    """
    return _Decoder(graph, tokens, count).build()


class _Decoder:
    def __init__(self, graph: Graph, tokens: str, count: int) -> None:
        self._graph, self._count = graph, count
        self._tokens = graph.inputs[tokens]
        self._time_axes = _time_axes(graph, self._tokens)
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
                    self._built[node, demand] = self._build(node, demand, f"@cache{number}")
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
                    passed = _lined_up(node, demand) or []
                for operand, its_demand in zip(node.operands, passed, strict=False):
                    demands[operand].add(its_demand)
        return demands

    def _is_direct(self, node: Node, axis: Demand) -> bool:
        """Whether this part is computed without the node's whole."""
        return axis is not None and (node is self._tokens or _lined_up(node, axis) is not None)

    def _cached_axis(self, node: Node) -> int | None:
        """A value can be cached if it has one entry for each position, and only one time axis."""
        axis, *others = self._time_axes[node] or [MERGED]
        if others or axis == MERGED or node.shape[axis] != self._tokens.shape[TIME]:
            return None
        return axis if self._is_direct(node, axis) else None

    def _build(self, node: Node, axis: Demand, name: str) -> Node:
        if axis is None:
            return self._whole(node, name)
        if node is self._tokens:
            return ops.input(new_tokens(self._count), self._shortened(node.shape, axis), node.dtype)
        demands = _lined_up(node, axis)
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


def _lined_up(node: Node, axis: int) -> list[Demand] | None:
    """What a part of `node` needs of each operand, or None if it cannot be computed from parts."""
    operands = node.operands
    match node.op:
        case Elementwise() | Cast() | Fill() | Iota():
            return [axis] * len(operands)
        case CustomGradient():
            return [axis]
        case Reduce(_, axes):
            return [[a for a in range(operands[0].ndim) if a not in axes][axis]]
        case Contract(left, right, letters):
            letter = letters[axis]
            return [side.index(letter) if letter in side else WHOLE for side in (left, right)]
        case Gather() if axis < operands[1].ndim:
            return [WHOLE, *[axis] * (len(operands) - 1)]
        case View(shape, index):
            moved = [source for source, position in enumerate(index) if axis in position.axes]
            if not moved:
                return [WHOLE]
            (source,) = moved
            is_whole = operands[0].shape[source] == shape[axis]
            return [source] if is_whole and index[source] == Affine.along(axis) else None
        case Reshape(shape):
            before, sizes = math.prod(shape[:axis]), operands[0].shape
            for source, size in enumerate(sizes):
                if (size, math.prod(sizes[:source])) == (shape[axis], before):
                    return [source]
        case Scan() as scan if not scan.reverse:
            return [0 if name in scan.sequences else WHOLE for name in scan.names]
        case Result(name) if axis == 0 and isinstance(call := operands[0].op, Scan):
            return None if name in call.carries or call.reverse else [0]
    return None


def _time_axes(graph: Graph, tokens: Node) -> dict[Node, set[int]]:
    """The axes of each node that run along the sequence."""
    axes: dict[Node, set[int]] = defaultdict(set, {tokens: {TIME}})
    for node in graph.nodes:
        for place, operand in enumerate(node.operands):
            for source in axes[operand]:
                axes[node] |= _result_axes(node, place, source)
    return axes


def _result_axes(node: Node, place: int, source: int) -> set[int]:
    """The axes of `node` that an axis of one of its operands becomes."""
    if source == MERGED:
        return {MERGED}
    needs = {axis: _lined_up(node, axis) or [] for axis in range(node.ndim)}
    lined_up = {axis for axis, demands in needs.items() if demands[place : place + 1] == [source]}
    match node.op:
        case Reduce() | Contract() | CustomGradient():
            return lined_up
        case View(_, index) if all(step > 0 for _, step in index[source].terms):
            return set(index[source].axes)
        case Convolve() if place == 0 and source > 2:
            return {source}
    return lined_up or {MERGED}
