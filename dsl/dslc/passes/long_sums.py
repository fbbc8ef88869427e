"""Cuts a long reduction with few results into parts, and combines those.

The parts spread over threads, each fits in cache, and rounding errors grow more slowly. The cut
depends on shapes alone, so results do not depend on the number of threads. Where the axis's size
is a symbol, the parts keep their length and their number varies.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

from dslc.ir import Graph, Node, ops
from dslc.ir.affine import Affine
from dslc.ir.primitives.contract import LETTERS, Contract
from dslc.ir.primitives.reduce import Reduce, neutral_element
from dslc.ir.primitives.view import Partition
from dslc.ir.rewrite import rewrite
from dslc.ir.types import Scalar
from dslc.passes.views import VIEW_RULES
from dslc.passes.windows import windows_of
from dslc.sizes import Symbolic, ceil_div, divide_exactly, estimate

FEWEST_PIXELS = 64  # in a part, which writes a result for each tap
TILE = 4  # pixels


@dataclass(frozen=True)
class SumCosts:
    """What makes a good part on a target."""

    product_depth: int  # enough multiply-adds to hide the cost of storing a tile
    deepest_product: int  # a deeper one is always cut
    part_elements: int  # enough to be worth a worker's while
    most_parts: int
    # For a part of a convolution's weight gradient, where the target takes the image in tiles.
    correlation_depth: int | None = None
    many_results: float = math.inf  # a product with so many is left whole, for the target to slice


@dataclass(frozen=True)
class _Sum:
    """`axes` are the summed ones of `source`, the node's first operand. Sizes are estimates."""

    node: Node
    source: Node
    axes: list[int]

    @property
    def shape(self) -> list[int]:
        return list(map(estimate, self.source.shape))

    @property
    def depth(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes)

    @property
    def cut_axis(self) -> int:
        """The outermost that is long enough, so that a thread keeps to its own rows."""
        return max(self.axes, key=lambda axis: (min(self.shape[axis], 4), -axis))


def split_long_sums(graph: Graph, costs: SumCosts) -> Graph:
    return rewrite(graph, [partial(_split, costs=costs), *VIEW_RULES])


def _split(node: Node, costs: SumCosts) -> Node | None:
    match node.op, node.operands:
        case Reduce(_, axes) as reduction, [x]:
            total = _Sum(node, x, list(axes))
            if length := _part_length(total, _reduction_share(total, costs)):
                return _split_reduction(total, reduction, length)
        case Contract(left, _, result) as product, [x, _]:
            total = _Sum(node, x, [left.index(c) for c in left if c not in result])
            if length := _product_part_length(total, product, costs):
                return _split_product(total, product, length)
    return None


def _reduction_share(total: _Sum, costs: SumCosts) -> float | None:
    """The share of the sum for each part, or None where it is best left whole."""
    size = math.prod(total.shape)
    spreads = math.prod(total.shape[: total.cut_axis]) >= 4
    if spreads or size < 4 * costs.part_elements or total.depth < 8 * costs.most_parts:
        return None
    return max(costs.part_elements / size, 1 / costs.most_parts, 64 / total.depth)


def _product_part_length(total: _Sum, op: Contract, costs: SumCosts) -> int | None:
    windows = windows_of(total.node, op)
    if windows and windows.is_depthwise and not windows.sums_channels:
        # Each tap sweeps the part again, so the part should stay in cache.
        wanted = max(FEWEST_PIXELS, 2 * costs.part_elements // windows.channels)
        return _part_length(total, wanted / total.depth if total.depth > 2 * wanted else None)
    if (
        windows
        and windows.is_dense
        and not windows.is_depthwise
        and windows.channels > TILE
        and costs.correlation_depth
    ):
        wanted = max(costs.correlation_depth, total.depth // costs.most_parts)
        if windows.sums_channels or total.depth < 2 * wanted:
            return None
        is_across_image = total.cut_axis != total.axes[0]
        return _part_length(total, wanted / total.depth, TILE if is_across_image else 1)
    return _part_length(total, _product_share(total, op, costs))


def _product_share(total: _Sum, op: Contract, costs: SumCosts) -> float | None:
    a, b = (map(estimate, x.shape) for x in total.node.operands)
    depth, results, parts = total.depth, estimate(total.node.size), 4 * costs.most_parts
    rows = math.prod(n for c, n in zip(op.left, a, strict=True) if c not in op.right)
    columns = math.prod(n for c, n in zip(op.right, b, strict=True) if c not in op.left)
    if depth < 4 * costs.product_depth or rows * columns >= costs.many_results:
        return None
    if min(rows, columns) < 4 and results > parts:
        return None
    # Each part writes rows × columns results. That should be little beside what it reads.
    wanted = max(costs.product_depth, 4 * rows * columns // (rows + columns), depth // parts)
    if depth <= costs.deepest_product and (depth < 4 * wanted or results >= 4 * rows * columns):
        return None
    return min(wanted, costs.deepest_product // 2) / depth


def _part_length(total: _Sum, share: float | None, unit: int = 1) -> int | None:
    """About `share` of the cut axis: a divisor if one is near, or else one that leaves little."""
    if share is None or any(isinstance(x.op, Partition) for x in total.node.operands):
        return None
    size = total.shape[total.cut_axis]
    ideal = max(1.0, size * share)
    near = [n for n in range(math.ceil(ideal / 1.5), int(ideal * 1.5) + 1) if size % n == 0]
    balanced = [n for n in near if (size // n % 2 == 0 or size // n > 8) and n % unit == 0]
    if balanced:
        length = min(balanced, key=lambda n: abs(n - ideal))
    else:
        parts = max(2, 2 * round(size / ideal / 2))
        # What a symbol leaves over is a part too, and a tiny one would leave a thread idle.
        is_symbol = isinstance(total.source.shape[total.cut_axis], Symbolic)
        length = ceil_div(size, parts) if is_symbol else max(1, size // parts)
    return length if length < size else None


def _split_reduction(total: _Sum, op: Reduce, length: int) -> Node:
    axis = total.cut_axis
    parts, rest = _cut(total.source, axis, length, neutral_element(op.function, total.node.dtype))
    of_parts = ops.reduce(op.function, parts, [a + (a >= axis) for a in op.axes])
    whole = ops.reduce(op.function, of_parts, axis - op.axes.index(axis))
    return whole if rest is None else ops.apply(op.function, whole, op(rest))


def _split_product(total: _Sum, op: Contract, length: int) -> Node:
    (a, b), letter = total.node.operands, op.left[total.cut_axis]
    part = next(c for c in LETTERS if c not in op.left + op.right)
    a_parts, a_rest = _cut(a, op.left.index(letter), length, 0)
    b_parts, b_rest = _cut(b, op.right.index(letter), length, 0)
    left, right = (s.replace(letter, part + letter) for s in (op.left, op.right))
    whole = ops.sum(
        replace(op, left=left, right=right, result=part + op.result)(a_parts, b_parts), 0
    )
    return whole if a_rest is None or b_rest is None else whole + op(a_rest, b_rest)


def _cut(x: Node, axis: int, length: int, fill: Scalar) -> tuple[Node, Node | None]:
    """`x` with one axis as (part, position in the part), and the elements left over."""
    size = x.shape[axis]
    index = [Affine.along(a + (a >= axis)) for a in range(x.ndim)]
    index[axis] += Affine.along(axis) * length
    is_ragged = isinstance(size, Symbolic) and divide_exactly(size, length) is None
    parts = ceil_div(size, length) if is_ragged else size // length
    whole = ops.view(x, [*x.shape[:axis], parts, length, *x.shape[axis + 1 :]], index, fill)
    if is_ragged:
        return Partition(**vars(whole.op))(x), None
    left_over = size - parts * length
    return whole, ops.narrow(x, axis, parts * length, left_over) if left_over else None
