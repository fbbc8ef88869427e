"""Cuts a long reduction with few results into parts, and combines those.

The parts spread over threads, each fits in cache, and rounding errors grow more slowly. The cut
depends on shapes alone, so results do not depend on the number of threads. A sum over the steps of
a scan counts as long however few they are: a model then has the same kernels at any length.
"""

import math
from dataclasses import dataclass

from dslc.ir import Graph, Node, ops
from dslc.ir.affine import Affine
from dslc.ir.primitives.contract import LETTERS, Contract
from dslc.ir.primitives.reduce import Reduce
from dslc.ir.primitives.scan import Scan
from dslc.ir.rewrite import rebuild, rewrite
from dslc.passes.views import VIEW_RULES

PRODUCT_DEPTH = 256  # enough multiply-adds to hide the cost of storing a tile
DEEPEST_PRODUCT = 2048  # a deeper panel would not stay in cache
PART_ELEMENTS = 8192  # enough to be worth a thread's while
MOST_PARTS = 32
FEW_RESULTS = 65_536


@dataclass(frozen=True)
class _Sum:
    """`axes` are the summed ones of `source`, the node's first operand."""

    node: Node
    source: Node
    axes: list[int]

    @property
    def depth(self) -> int:
        return math.prod(self.source.shape[axis] for axis in self.axes)

    @property
    def cut_axis(self) -> int:
        """The outermost that is long enough, so that a thread keeps to its own rows."""
        return max(self.axes, key=lambda axis: (min(self.source.shape[axis], 4), -axis))

    def runs_over(self, lengths: set[int]) -> bool:
        """Whether it sums the rows and the steps of a sequence, into a few results."""
        summed = [size for size in map(self.source.shape.__getitem__, self.axes) if size > 1]
        return len(summed) > 1 and not lengths.isdisjoint(summed) and self.node.size <= FEW_RESULTS


def split_long_sums(graph: Graph) -> Graph:
    lengths = {node.op.length for node in graph.nodes if isinstance(node.op, Scan)}
    if lengths:
        graph = rebuild(graph, lambda _, node: _split(node, lengths) or node)
    return rewrite(graph, [lambda node: _split(node, set()), *VIEW_RULES])


def _split(node: Node, scan_lengths: set[int]) -> Node | None:
    match node.op, node.operands:
        case Reduce(_, axes) as reduction, [x]:
            total = _Sum(node, x, list(axes))
            if length := _part_length(total, _reduction_share(total), scan_lengths):
                return _split_reduction(total, reduction, length)
        case Contract(left, _, result) as product, [x, _]:
            total = _Sum(node, x, [left.index(c) for c in left if c not in result])
            if length := _part_length(total, _product_share(total, product), scan_lengths):
                return _split_product(total, product, length)
    return None


def _reduction_share(total: _Sum) -> float | None:
    """The share of the sum for each part, or None where it is best left whole."""
    size = total.source.size
    spreads = math.prod(total.source.shape[: total.cut_axis]) >= 4
    if spreads or size < 4 * PART_ELEMENTS or total.depth < 8 * MOST_PARTS:
        return None
    return max(PART_ELEMENTS / size, 1 / MOST_PARTS, 64 / total.depth)


def _product_share(total: _Sum, op: Contract) -> float | None:
    (a, b), depth, results = total.node.operands, total.depth, total.node.size
    rows = math.prod(n for c, n in zip(op.left, a.shape, strict=True) if c not in op.right)
    columns = math.prod(n for c, n in zip(op.right, b.shape, strict=True) if c not in op.left)
    if depth < 4 * PRODUCT_DEPTH or (min(rows, columns) < 4 and results > 4 * MOST_PARTS):
        return None
    # Each part writes rows × columns results. That should be little beside what it reads.
    wanted = max(PRODUCT_DEPTH, 4 * rows * columns // (rows + columns), depth // (4 * MOST_PARTS))
    if depth <= DEEPEST_PRODUCT and (depth < 4 * wanted or results >= 4 * rows * columns):
        return None
    return min(wanted, DEEPEST_PRODUCT // 2) / depth


def _part_length(total: _Sum, share: float | None, scan_lengths: set[int]) -> int | None:
    """About `share` of the cut axis: a divisor if one is near, or else one that leaves little."""
    if share is None and not total.runs_over(scan_lengths):
        return None
    size = total.source.shape[total.cut_axis]
    ideal = max(1.0, size * (share or (1 / MOST_PARTS if total.node.size == 1 else 0.5)))
    near = [n for n in range(math.ceil(ideal / 1.5), int(ideal * 1.5) + 1) if size % n == 0]
    balanced = [n for n in near if size // n % 2 == 0 or size // n > 8]
    if balanced:
        length = min(balanced, key=lambda n: abs(n - ideal))
    else:
        length = max(1, size // max(2, 2 * round(size / ideal / 2)))
    return length if size // length >= 2 else None


def _split_reduction(total: _Sum, op: Reduce, length: int) -> Node:
    axis = total.cut_axis
    parts, rest = _cut(total.source, axis, length)
    partial = ops.reduce(op.function, parts, [a + (a >= axis) for a in op.axes])
    whole = ops.reduce(op.function, partial, axis - op.axes.index(axis))
    return whole if rest is None else ops.apply(op.function, whole, op(rest))


def _split_product(total: _Sum, op: Contract, length: int) -> Node:
    (a, b), letter = total.node.operands, op.left[total.cut_axis]
    part = next(c for c in LETTERS if c not in op.left + op.right)
    a_parts, a_rest = _cut(a, op.left.index(letter), length)
    b_parts, b_rest = _cut(b, op.right.index(letter), length)
    left, right = (s.replace(letter, part + letter) for s in (op.left, op.right))
    whole = ops.sum(Contract(left, right, part + op.result)(a_parts, b_parts), 0)
    return whole if a_rest is None or b_rest is None else whole + op(a_rest, b_rest)


def _cut(x: Node, axis: int, length: int) -> tuple[Node, Node | None]:
    """`x` with one axis as (part, position in the part), and the elements left over."""
    parts, left_over = divmod(x.shape[axis], length)
    index = [Affine.along(a + (a >= axis)) for a in range(x.ndim)]
    index[axis] += Affine.along(axis) * length
    whole = ops.view(x, [*x.shape[:axis], parts, length, *x.shape[axis + 1 :]], index)
    return whole, ops.narrow(x, axis, parts * length, left_over) if left_over else None
