"""Which axes of a graph run along a sequence of tokens, and how far ahead each value looks."""

import math
from collections import defaultdict
from collections.abc import Mapping

from dslc.ir import Graph, Node
from dslc.ir.affine import Affine
from dslc.ir.primitives.call import Result
from dslc.ir.primitives.contract import Contract, Convolve
from dslc.ir.primitives.custom import CustomGradient
from dslc.ir.primitives.elementwise import Cast, Elementwise
from dslc.ir.primitives.indexing import Gather
from dslc.ir.primitives.leaves import Fill, Iota
from dslc.ir.primitives.reduce import Reduce
from dslc.ir.primitives.scan import Scan
from dslc.ir.primitives.view import Reshape, View
from dslc.sizes import Size, at_most, estimate

TIME = 1  # the axis of the tokens, and of the outputs
WHOLE = None
MERGED = -1  # stands for a time axis that has been mixed into others

Demand = int | None  # the axis along which only the new positions are wanted, or WHOLE


def lined_up(node: Node, axis: int) -> list[Demand] | None:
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


def time_axes(graph: Graph, tokens: Node) -> dict[Node, set[int]]:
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
    needs = {axis: lined_up(node, axis) or [] for axis in range(node.ndim)}
    matched = {axis for axis, demands in needs.items() if demands[place : place + 1] == [source]}
    match node.op:
        case Reduce() | Contract() | CustomGradient():
            return matched
        case View(_, index) if all(step > 0 for _, step in index[source].terms):
            return set(index[source].axes)
        case Convolve(transposed=False) if place == 0 and source > 2:
            return {source}
    return matched or {MERGED}


def lookaheads(graph: Graph, tokens: Node, axes: Mapping[Node, set[int]]) -> dict[Node, float]:
    """For each node that depends on tokens: an element needs none after its position plus this.

    A sum along time counts as looking no further, since only the values of its mask could tell.
    """
    ahead: dict[Node, float] = {tokens: 0}
    for node in graph.nodes:
        operands = node.operands[: 1 if isinstance(node.op, CustomGradient) else None]
        if MERGED in axes[node]:
            ahead[node] = math.inf
        elif found := [ahead[x] for x in operands if x in ahead]:
            shifts = (_shift(node, source) for source in axes[operands[0]])
            ahead[node] = max(found) + max(shifts, default=0)
    return ahead


def _shift(node: Node, source: int) -> float:
    """How far past its own position an element reads along this axis of the first operand."""
    match node.op:
        case View(shape, index):
            *taps, (_, stride) = sorted(
                index[source].terms, key=lambda term: estimate(shape[term[0]])
            ) or [(0, 1)]
            reach = index[source].offset + sum((shape[axis] - 1) * step for axis, step in taps)
        case Convolve(strides, margins, dilations) if (axis := source - 3) >= 0:
            stride, width = strides[axis], node.operands[1].shape[source]
            reach = (width - 1) * dilations[axis] - margins[axis][0]
        case _:
            return 0
    return _upper_bound(reach) if stride == 1 else math.inf


def _upper_bound(size: Size) -> float:
    return next((bound for bound in (estimate(size), 0) if at_most(size, bound)), math.inf)
