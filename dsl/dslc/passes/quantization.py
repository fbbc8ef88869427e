"""Weights as int8, with a float32 scale for each channel.

A product converts the bytes as it loads them, and scales its sums, so the weights are never widened
in memory. All arithmetic stays in floats: a language model's activations have outliers that 8 bits
would not hold.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from dslc.ir import Graph, Node, ops
from dslc.ir.affine import Affine
from dslc.ir.primitives.contract import Contract, Convolve
from dslc.ir.primitives.elementwise import Cast
from dslc.ir.primitives.indexing import Gather
from dslc.ir.primitives.leaves import Input
from dslc.ir.primitives.scan import Scan
from dslc.ir.primitives.view import Reshape
from dslc.ir.rewrite import rebuild
from dslc.passes.views import as_view, splitting_index
from dslc_runtime.engine import Array

INT8 = np.dtype("int8")
LARGEST = 127
SHORTEST_CHANNEL = 16  # numbers; a shorter one saves little beside its scale


def quantize(weight: Array, axis: int) -> tuple[Array, Array]:
    """The bytes, and the scales along `axis`."""
    weight = weight.astype(np.float32, copy=False)
    others = tuple(each for each in range(weight.ndim) if each != axis)
    peaks = np.maximum(weight.max(others, keepdims=True), -weight.min(others, keepdims=True))
    scales = peaks / np.float32(LARGEST)
    with np.errstate(all="ignore"):  # a channel that is not finite keeps that in its scale
        steps = weight / np.where(scales >= np.finfo(np.float32).tiny, scales, np.float32(np.inf))
        return np.rint(steps, out=steps).astype(INT8, order="C"), scales.reshape(-1)


@dataclass(frozen=True)
class Quantized:
    values: Node
    scales: Node
    axis: int


def channel_axes(graph: Graph) -> dict[Node, int]:
    """The float tensors that products and gathers read, each with an axis that is not summed."""
    axes: dict[Node, int] = {}
    for x, axis in _channel_uses(graph):
        if x.dtype.kind == "f" and x.ndim > 1:
            axes.setdefault(x, axis)
    return axes


def is_worth_quantizing(shape: tuple[int, ...], axis: int) -> bool:
    return int(np.prod(shape)) >= SHORTEST_CHANNEL * shape[axis] > 0


def _channel_uses(graph: Graph) -> Iterator[tuple[Node, int]]:
    for node in graph.nodes:
        if isinstance(node.op, Gather):
            yield node.operands[0], 0
        if isinstance(node.op, Scan):
            operands = dict(zip(node.op.names, node.operands, strict=True))
            fixed = operands.keys() - {*node.op.sequences, *node.op.carries}
            for x, axis in _channel_uses(node.op.body):
                if isinstance(x.op, Input) and x.op.name in fixed:
                    yield operands[x.op.name], axis
        for side, kept in _kept_axes(node).items():
            x, index = _beneath(node.operands[side])
            axes = [n for n, position in enumerate(index) if kept.keys() >= {*position.axes}]
            if axes:
                yield x, max(axes, key=lambda n: (bool(index[n].axes), len(index[n].axes), n))


def _kept_axes(node: Node) -> dict[int, dict[int, int]]:
    """For each operand of a product that may be a weight: where its axes are in the result."""
    match node.op:
        case Contract(left, right, result):
            return {
                side: {axis: result.index(c) for axis, c in enumerate(letters) if c in result}
                for side, letters in enumerate((left, right))
            }
        case Convolve():
            return {1: {0: 1, 1: 2}}
    return {}


def _beneath(x: Node) -> tuple[Node, tuple[Affine, ...]]:
    """As `as_view`, where a reshape that only splits axes is a view too."""
    base, index = as_view(x)
    if isinstance(base.op, Reshape) and (
        split := splitting_index(base.operands[0].shape, base.shape)
    ):
        deeper, inner = _beneath(ops.view(base.operands[0], base.shape, split))
        return deeper, tuple(position.substitute(index) for position in inner)
    return base, index


def stored_tensor(x: Node) -> Node:
    """What is in memory, if `x` only widens it."""
    return x.operands[0] if isinstance(x.op, Cast) and x.operands[0].dtype.itemsize == 2 else x


def use_quantized(graph: Graph, quantized: Callable[[Node], Quantized | None]) -> Graph:
    """`quantized` gives what stands for a node, if anything does."""
    parts: dict[Node, Quantized] = {}

    def build(old: Node, new: Node) -> Node:
        if (weight := quantized(old)) is None:
            return _scaled_afterwards(new, parts) or new
        scales = ops.view(weight.scales, old.shape, [Affine.along(weight.axis)])
        whole = ops.cast(weight.values, old.dtype) * ops.cast(scales, old.dtype)
        parts[whole] = weight
        return whole

    return rebuild(graph, build)


def _scaled_afterwards(node: Node, parts: Mapping[Node, Quantized]) -> Node | None:
    operands = list(node.operands)
    if isinstance(node.op, Gather) and (table := parts.get(operands[0])) and table.axis == 0:
        rows = ops.cast(node.op(table.values, *operands[1:]), node.dtype)
        scales = ops.cast(ops.gather(table.scales, operands[1]), node.dtype)
        return rows * scales[(..., *[None] * (node.ndim - scales.ndim))]
    for side, kept in _kept_axes(node).items():
        x, index = _beneath(operands[side])
        if (weight := parts.get(x)) and kept.keys() >= {*index[weight.axis].axes}:
            operands[side] = ops.view(ops.cast(weight.values, x.dtype), operands[side].shape, index)
            channel = index[weight.axis].substitute({a: Affine.along(b) for a, b in kept.items()})
            scales = ops.view(ops.cast(weight.scales, x.dtype), node.shape, [channel])
            return node.with_operands(operands) * scales
    return None
