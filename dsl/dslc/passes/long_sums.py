"""Cuts a long reduction with few results into parts, and combines those.

The parts spread over threads, each fits in cache, and rounding errors grow more slowly. The cut
depends on shapes alone, so results do not depend on the number of threads.
"""

import math

from dslc.ir import Node, ops
from dslc.ir.affine import Affine
from dslc.ir.primitives.contract import LETTERS, Contract
from dslc.ir.primitives.reduce import Reduce

PRODUCT_DEPTH = 256  # enough multiply-adds to hide the cost of storing a tile
DEEPEST_PRODUCT = 2048  # a deeper panel would not stay in cache
PART_ELEMENTS = 8192  # enough to be worth a thread's while
MOST_PARTS = 32


def split_long_sum(node: Node) -> Node | None:
    if isinstance(node.op, Reduce):
        return _split_reduction(node, node.op)
    if isinstance(node.op, Contract):
        return _split_product(node, node.op)
    return None


def _split_reduction(node: Node, op: Reduce) -> Node | None:
    (x,) = node.operands
    axis = max(op.axes, key=lambda a: (x.shape[a] >= 4, -a))
    depth = x.size // max(node.size, 1)
    spreads = math.prod(x.shape[:axis]) >= 4
    if spreads or x.size < 4 * PART_ELEMENTS or depth < 4 * MOST_PARTS:
        return None
    length = _part_length(x.shape[axis], max(PART_ELEMENTS / x.size, 1 / MOST_PARTS, 64 / depth))
    if length is None:
        return None
    parts, rest = _cut(x, axis, length)
    partial = ops.reduce(op.function, parts, [a + (a >= axis) for a in op.axes])
    total = ops.reduce(op.function, partial, axis - op.axes.index(axis))
    return total if rest is None else ops.apply(op.function, total, op(rest))


def _split_product(node: Node, op: Contract) -> Node | None:
    a, b = node.operands
    sizes = dict(zip(op.left + op.right, a.shape + b.shape, strict=True))
    summed = [letter for letter in op.left if letter not in op.result]
    depth = math.prod(sizes[letter] for letter in summed)
    rows = math.prod(sizes[letter] for letter in op.left if letter not in op.right)
    columns = math.prod(sizes[letter] for letter in op.right if letter not in op.left)
    if depth < 4 * PRODUCT_DEPTH or (min(rows, columns) < 4 and node.size > 4 * MOST_PARTS):
        return None
    # Each part writes rows × columns results. That should be little beside what it reads.
    wanted = max(PRODUCT_DEPTH, 4 * rows * columns // (rows + columns), depth // (4 * MOST_PARTS))
    if depth <= DEEPEST_PRODUCT and (depth < 4 * wanted or node.size >= 4 * rows * columns):
        return None
    letter = next((c for c in summed if sizes[c] >= 4), max(summed, key=sizes.__getitem__))
    length = _part_length(sizes[letter], min(wanted, DEEPEST_PRODUCT // 2) / depth)
    if length is None:
        return None
    part = next(c for c in LETTERS if c not in sizes)
    a_parts, a_rest = _cut(a, op.left.index(letter), length)
    b_parts, b_rest = _cut(b, op.right.index(letter), length)
    left, right = (s.replace(letter, part + letter) for s in (op.left, op.right))
    total = ops.sum(Contract(left, right, part + op.result)(a_parts, b_parts), 0)
    return total if a_rest is None or b_rest is None else total + op(a_rest, b_rest)


def _part_length(size: int, share: float) -> int | None:
    """About `share` of `size`: a divisor if one is near, and else a length that leaves little."""
    ideal = max(1.0, size * share)
    near = [n for n in range(math.ceil(ideal / 1.5), int(ideal * 1.5) + 1) if size % n == 0]
    balanced = [n for n in near if size // n % 2 == 0 or size // n > 8]
    if balanced:
        length = min(balanced, key=lambda n: abs(n - ideal))
    else:
        length = max(1, size // max(2, 2 * round(size / ideal / 2)))
    return length if size // length >= 2 else None


def _cut(x: Node, axis: int, length: int) -> tuple[Node, Node | None]:
    """`x` with one axis as (part, position in the part), and the elements left over."""
    parts, left_over = divmod(x.shape[axis], length)
    index = [Affine.along(a + (a >= axis)) for a in range(x.ndim)]
    index[axis] += Affine.along(axis) * length
    whole = ops.view(x, [*x.shape[:axis], parts, length, *x.shape[axis + 1 :]], index)
    return whole, ops.narrow(x, axis, parts * length, left_over) if left_over else None
