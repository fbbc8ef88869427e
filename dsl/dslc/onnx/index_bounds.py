"""Interval analysis of integer tensors that depend on sizes and on no input."""

from functools import cache
from itertools import takewhile

import numpy as np

from dslc.ir import Graph, Node
from dslc.ir.affine import Affine
from dslc.ir.graph import postorder
from dslc.ir.primitives.elementwise import Cast, Elementwise
from dslc.ir.primitives.indexing import Gather
from dslc.ir.primitives.leaves import Constant, Fill, Iota
from dslc.ir.primitives.view import Reshape, View
from dslc.sizes import Size, Symbolic, at_most, below, maximum, minimum
from dslc_runtime.engine import Array

Interval = tuple[Size, Size]  # with both ends
Region = tuple[Interval, ...]  # of positions, along each axis

MOST_TABULATED = 2**17  # values on each side of 0


def bounds(x: Node) -> Interval | None:
    """No element is below the first, or above the second. None if that is not known."""

    @cache
    def within(node: Node, region: Region) -> Interval | None:
        if node.dtype.name not in ("bool", "int32", "int64"):
            return None
        match node.op:
            case Fill(value):
                return (value, value) if isinstance(value, Symbolic) else (int(value), int(value))
            case Iota():
                return region[0]
            case Constant(values):
                return int(np.min(values)), int(np.max(values))
            case View(_, index, fill):
                (source,) = node.operands
                reached = [_reach(position, region) for position in index]
                if all(map(_contains, _whole(source), reached)):
                    return within(source, tuple(reached))
                return _union(within(source, _whole(source)), (int(fill), int(fill)))
            case Reshape() | Gather():
                return within(node.operands[0], _whole(node.operands[0]))
            case Cast() if node.dtype.kind == "i":
                return within(node.operands[0], region)
            case Elementwise(function):
                if found := _applied(function, [within(y, region) for y in node.operands]):
                    return found
        return (0, 1) if node.dtype.kind == "b" else None

    return within(x, _whole(x))


def tabulated_bounds(x: Node) -> Interval | None:
    """Where `x` is an elementwise function of one integer tensor, as are buckets of distances.

    The function is tried on each value that this tensor can hold, which guards the sizes.
    """
    nodes, frontier, found = Graph({"x": x}).nodes, {x}, None
    for node in reversed(nodes):
        if node not in frontier:
            continue
        if len(frontier) == 1 and (interval := bounds(node)):
            found = node, interval
        if not isinstance(node.op, Elementwise | Cast):
            break
        frontier = (frontier - {node}) | {y for y in node.operands if _number_in(y) is None}
    if found is None or not -MOST_TABULATED <= found[1][0] <= found[1][1] <= MOST_TABULATED:
        return None
    source, (low, high) = found
    first = -MOST_TABULATED if isinstance(low, Symbolic) else low
    last = MOST_TABULATED if isinstance(high, Symbolic) else high
    values = {source: np.arange(first, last + 1).astype(source.dtype)}
    with np.errstate(all="ignore"):
        for node in postorder([x], known=values):
            if not values.keys().isdisjoint(node.operands):
                operands = (values[y] if y in values else _number_in(y) for y in node.operands)
                values[node] = np.asarray(node.op.evaluate(*operands), node.dtype)  # type: ignore[arg-type]
    return int(values[x].min()), int(values[x].max())


def _number_in(x: Node) -> Array | None:
    """The plain number that is all of its elements, if there is one."""
    match x.op:
        case Fill(value) if not isinstance(value, Symbolic):
            return np.array(value, x.dtype)
        case Reshape():
            return _number_in(x.operands[0])
        case View() if not x.op.pads(x.operands[0].shape):
            return _number_in(x.operands[0])
        case Elementwise() | Cast():
            numbers = list(takewhile(lambda y: y is not None, map(_number_in, x.operands)))
            if len(numbers) == len(x.operands):
                with np.errstate(all="ignore"):
                    return np.asarray(x.op.evaluate(*numbers), x.dtype)  # type: ignore[arg-type]
    return None


def _whole(x: Node) -> Region:
    return tuple((0, size - 1) for size in x.shape)


def _reach(position: Affine, region: Region) -> Interval:
    low = high = position.offset
    for axis, step in position.terms:
        ends = [end * step for end in region[axis]]
        low, high = low + ends[step < 0], high + ends[step > 0]
    return low, high


def _contains(outer: Interval, inner: Interval) -> bool:
    return at_most(outer[0], inner[0]) and at_most(inner[1], outer[1])


def _union(a: Interval | None, b: Interval | None) -> Interval | None:
    return a and b and (minimum(a[0], b[0]), maximum(a[1], b[1]))


def _applied(function: str, operands: list[Interval | None]) -> Interval | None:
    match function, operands:
        case "add", [(a, b), (c, d)]:
            return a + c, b + d
        case "sub", [(a, b), (c, d)]:
            return a - d, b - c
        case "neg", [(a, b)]:
            return -b, -a
        case "abs", [(a, b)]:
            return 0, maximum(-a, b)
        case "mul", [(a, b), (c, d)]:
            low = minimum(minimum(a * c, a * d), minimum(b * c, b * d))
            return low, maximum(maximum(a * c, a * d), maximum(b * c, b * d))
        case "minimum", [(a, b), (c, d)]:
            return minimum(a, c), minimum(b, d)
        case "maximum", [(a, b), (c, d)]:
            return maximum(a, c), maximum(b, d)
        case "less", [(a, b), (c, d)]:
            return int(below(b, c)), int(not at_most(d, a))
        case "where", [condition, if_true, if_false]:
            chosen: dict[Interval | None, Interval | None] = {(1, 1): if_true, (0, 0): if_false}
            return chosen[condition] if condition in chosen else _union(if_true, if_false)
    return None
