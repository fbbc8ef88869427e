"""Interval analysis of integer tensors that depend on sizes and on no input."""

import numpy as np

from dslc.ir import Node
from dslc.ir.graph import postorder
from dslc.ir.primitives.elementwise import Cast, Elementwise
from dslc.ir.primitives.leaves import Constant, Fill, Iota
from dslc.ir.primitives.view import Reshape, View
from dslc.sizes import Size, Symbolic, maximum, minimum

Interval = tuple[Size, Size]


def bounds(x: Node) -> Interval | None:
    """No element is below the first, or above the second. None if that is not known."""
    found: dict[Node, Interval] = {}
    for node in postorder([x]):
        is_wide = node.dtype.name in ("int32", "int64")
        if node.dtype.kind == "b":
            found[node] = (0, 1)
        elif is_wide and (interval := _bounds(node, [found[y] for y in node.operands])):
            found[node] = interval
        else:
            return None
    return found[x]


def _bounds(node: Node, operands: list[Interval]) -> Interval | None:
    match node.op, operands:
        case Fill(value), _:
            return (value, value) if isinstance(value, Symbolic) else (int(value), int(value))
        case Iota(size), _:
            return 0, size - 1
        case Constant(values), _:
            return int(np.min(values)), int(np.max(values))
        case View(fill=fill) as view, [(low, high)] if view.pads(node.operands[0].shape):
            return minimum(low, int(fill)), maximum(high, int(fill))
        case View() | Reshape() | Cast(), [interval]:
            return interval
        case Elementwise("add"), [(a, b), (c, d)]:
            return a + c, b + d
        case Elementwise("sub"), [(a, b), (c, d)]:
            return a - d, b - c
        case Elementwise("neg"), [(a, b)]:
            return -b, -a
        case Elementwise("abs"), [(a, b)]:
            return 0, maximum(-a, b)
        case Elementwise("mul"), [(a, b), (c, d)]:
            low = minimum(minimum(a * c, a * d), minimum(b * c, b * d))
            return low, maximum(maximum(a * c, a * d), maximum(b * c, b * d))
        case Elementwise("minimum"), [(a, b), (c, d)]:
            return minimum(a, c), minimum(b, d)
        case Elementwise("maximum"), [(a, b), (c, d)]:
            return maximum(a, c), maximum(b, d)
        case Elementwise("where"), [_, (a, b), (c, d)]:
            return minimum(a, c), maximum(b, d)
    return None
