"""Takes a very wide product, and all that reads it, a block of rows at a time.

The logits of a large vocabulary are the case in point. One loop computes a block of them, their
loss and its gradient, and both products of the backward pass. Nothing is computed twice: what has
rows is stacked, and what sums over them is carried.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from dslc.ir import Graph, Node, ops
from dslc.ir.affine import Affine
from dslc.ir.graph import postorder
from dslc.ir.origin import origin_scope
from dslc.ir.primitives.contract import Contract
from dslc.ir.primitives.elementwise import Cast, Elementwise
from dslc.ir.primitives.indexing import Gather
from dslc.ir.primitives.leaves import Fill
from dslc.ir.primitives.reduce import Reduce
from dslc.ir.primitives.view import Reshape, View
from dslc.ir.repeats import find_sweeps
from dslc.ir.rewrite import rebuild
from dslc.passes.time_axes import Demand, lined_up
from dslc.sizes import Size, ceil_div, divide_exactly, estimate

FEWEST_BYTES = 32 << 20  # of a product that is worth a loop
WIDENING = 8  # its result is at least this many times its left operand
FEWEST_ROWS = 256  # in a block. Each block reads the weights twice, and adds to their gradient
MOST_KEPT = 0.7  # of the memory, for a block and the gradient so far


@dataclass(frozen=True)
class _Blocks:
    """An axis of `size` in `count` blocks, of which the last may be padded."""

    size: Size
    count: int

    @property
    def length(self) -> Size:
        return ceil_div(self.size, self.count)

    @property
    def is_padded(self) -> bool:
        return divide_exactly(self.size, self.count) is None

    def cut(self, x: Node, axis: int) -> Node:
        index = [Affine.along(a + 1) for a in range(x.ndim)]
        index[axis] += Affine.along(0) * self.length
        return ops.view(x, [self.count, *_resized(x, axis, self.length)], index)

    def join(self, stack: Node, axis: int) -> Node:
        x = ops.moveaxis(stack, 0, axis)
        shape = [*x.shape[:axis], self.count * self.length, *x.shape[axis + 2 :]]
        return ops.narrow(ops.reshape(x, shape), axis, 0, self.size)


@dataclass(frozen=True)
class _Region:
    """The loop's nodes, operands first, and what each needs of its own operands."""

    demands: Mapping[tuple[Node, Demand], list[Demand]]
    stacked: Mapping[Node, int]  # results that have rows, with their axis
    summed: list[Node]  # results that are sums over the rows


def block_rows(graph: Graph) -> Graph:
    for product in filter(_is_large_product, graph.nodes):
        if (cut := _choose_blocks(product)) and (region := _find_region(graph, product, cut[0])):
            with origin_scope(product.origin):
                results = _loop(region, cut[1])
            return block_rows(rebuild(graph, results.get))
    return graph


def _is_large_product(node: Node) -> bool:
    return (
        isinstance(node.op, Contract)
        and estimate(node.type.nbytes) >= FEWEST_BYTES
        and estimate(node.size) >= WIDENING * estimate(node.operands[0].size)
    )


def _choose_blocks(product: Node) -> tuple[int, _Blocks] | None:
    """An axis of the left operand's rows and its blocks, if they save enough memory."""
    op = product.op
    assert isinstance(op, Contract)
    sizes = {axis: n for axis, n in enumerate(product.shape) if op.result[axis] not in op.right}
    rows = estimate(math.prod(sizes.values()))
    choices = [
        (axis, _Blocks(size, count))
        for axis, size in sizes.items()
        for count in range(2, min(rows // FEWEST_ROWS, estimate(size)) + 1)
    ]
    whole, weights = estimate(product.size), estimate(product.operands[1].size)

    def waste(choice: tuple[int, _Blocks]) -> float:
        blocks = choice[1]
        return blocks.count * estimate(blocks.length) / estimate(blocks.size) - 1

    worthwhile = [
        each
        for each in choices
        if whole / each[1].count + weights <= MOST_KEPT * whole and waste(each) < 0.02
    ]
    return max(worthwhile, key=lambda x: x[1].count / (1 + x[1].is_padded), default=None)


def _find_region(graph: Graph, product: Node, axis: int) -> _Region | None:
    """None unless all that is as wide as the product can stay inside one loop over its rows."""

    def is_wide(x: Node) -> bool:
        return estimate(x.size) >= estimate(product.size)

    after, near = {product}, {product}  # what depends on it; and does so through no other product
    for node in graph.nodes:
        if not after.isdisjoint(node.operands):
            after.add(node)
        if not near.isdisjoint(node.operands) and not isinstance(node.op, Contract):
            near.add(node)
    wide = set(filter(is_wide, near))
    readers = [x for x in graph.nodes if not wide.isdisjoint(x.operands)]
    inside = [x for x in postorder(readers) if x in after]
    is_near = all(x in near for y in inside for x in y.operands if x in after)
    if not is_near or not find_sweeps(graph).earliest.keys().isdisjoint(inside):
        return None

    axes: dict[Node, Demand] = {product: axis}
    demands: dict[tuple[Node, Demand], list[Demand]] = {}

    def enter(node: Node, at: Demand, needs: list[Demand]) -> None:
        """A wide operand from outside, such as a one-hot target, is computed in blocks too."""
        for x, need in zip(node.operands, needs, strict=True):
            is_new = x not in after and is_wide(x) and (x, need) not in demands
            if is_new and need is not None and (own := _lined_up(x, need)) is not None:
                enter(x, need, own)
        demands[node, at] = needs

    for node in inside:
        ways = [(axis, lined_up(node, axis))] if node is product else _ways(node)
        for at, needs in ways:
            pairs = zip(node.operands, needs or (), strict=False)
            if needs and all(x not in after or need == axes[x] is not None for x, need in pairs):
                axes[node] = at
                enter(node, at, needs)
                break
        else:
            return None

    outputs = set(graph.outputs.values())
    used = [x for x in inside if x in outputs or any(y not in axes for y in graph.users[x])]
    stacked = {x: at for x in used if (at := axes[x]) is not None}
    if any(map(is_wide, stacked)) or not wide.isdisjoint(outputs):
        return None
    return _Region(demands, stacked, [x for x in used if x not in stacked])


def _lined_up(node: Node, axis: int) -> list[Demand] | None:
    kinds = Elementwise | Cast | Fill | View | Reshape | Reduce | Contract | Gather
    return lined_up(node, axis) if isinstance(node.op, kinds) else None


def _ways(node: Node) -> list[tuple[Demand, list[Demand] | None]]:
    """Each axis that the rows might become, or None for a sum, with the operands' axes."""
    ways: list[tuple[Demand, list[Demand] | None]]
    ways = [(axis, _lined_up(node, axis)) for axis in range(node.ndim)]
    match node.op:
        case Reduce("add", axes):
            ways += [(None, [axis]) for axis in axes]
        case Contract(left, right, result):
            ways += [(None, [left.index(c), right.index(c)]) for c in left if c not in result]
    return ways


def _loop(region: _Region, blocks: _Blocks) -> dict[Node, Node]:
    """A replacement for each result of the region."""
    read = (
        pair
        for (node, _), needs in region.demands.items()
        for pair in zip(node.operands, needs, strict=True)
    )
    sliced = {
        (x, axis): blocks.cut(x, axis)
        for x, axis in read
        if axis is not None and (x, axis) not in region.demands
    }
    in_use = blocks.cut(ops.full([blocks.size], True, bool), 0)

    def step(totals: list[Node], slices: list[Node]) -> tuple[list[Node], list[Node]]:
        parts: dict[tuple[Node, Demand], Node] = dict(zip(sliced, slices, strict=False))

        def operand(x: Node, axis: Demand, is_summed: bool) -> Node:
            if axis is None or not (is_summed and blocks.is_padded):
                return parts.get((x, axis), x)
            spread = ops.expand_dims(slices[-1], [a for a in range(x.ndim) if a != axis])
            return ops.where(spread, parts[x, axis], 0)

        for (node, axis), needs in region.demands.items():
            with origin_scope(node.origin):
                pairs = zip(node.operands, needs, strict=True)
                operands = [operand(x, need, axis is None) for x, need in pairs]
                parts[node, axis] = _part(node, axis, blocks.length, operands)
        sums = [total + parts[x, None] for total, x in zip(totals, region.summed, strict=True)]
        return sums, [parts[pair] for pair in region.stacked.items()]

    zeros = [ops.full_like(x, 0) for x in region.summed]
    sums, stacks = ops.scan(step, zeros, [*sliced.values(), in_use])
    joined = map(blocks.join, stacks, region.stacked.values())
    return dict(zip([*region.summed, *region.stacked], [*sums, *joined], strict=True))


def _part(node: Node, axis: Demand, length: Size, operands: list[Node]) -> Node:
    shape = node.shape if axis is None else _resized(node, axis, length)
    match node.op:
        case Fill(value):
            return ops.full(shape, value, node.dtype)
        case View(_, index, fill):
            return ops.view(operands[0], shape, index, fill)
        case Reshape():
            return ops.reshape(operands[0], shape)
    return node.op(*operands)


def _resized(x: Node, axis: int, size: Size) -> tuple[Size, ...]:
    return *x.shape[:axis], size, *x.shape[axis + 1 :]
