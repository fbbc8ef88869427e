"""Rounds the operands of products to bfloat16. Sums, and all else, stay float32.

It runs on a whole program, so the products of the backward pass are rounded too. The result is an
ordinary graph that any backend computes; `packing` is what makes it fast.
"""

import math

from dslc.ir import Graph, Node, ops
from dslc.ir.primitives.contract import Contract, Convolve
from dslc.ir.primitives.elementwise import Cast
from dslc.ir.primitives.view import Reshape, View
from dslc.ir.rewrite import map_scan_bodies, rebuild
from dslc.ir.types import FLOAT32
from dslc.sizes import estimate
from dslc_runtime.engine import dtype_named

SMALL_SLICE = 4  # a view of under this part of a tensor is rounded on its own


def round_products(graph: Graph) -> Graph:
    def rounded(_: Node, node: Node) -> Node:
        is_product = isinstance(node.op, Contract | Convolve) and node.dtype == FLOAT32
        if not is_product or _is_depthwise(node):
            return node
        return node.with_operands(map(_rounded, node.operands))

    return rebuild(map_scan_bodies(graph, round_products), rounded)


def _rounded(x: Node) -> Node:
    """Beneath the views, so that all who read a tensor share one rounded copy."""
    if isinstance(x.op, Reshape) or (isinstance(x.op, View) and x.op.fill == 0):
        (source,) = x.operands
        if SMALL_SLICE * estimate(x.size) >= estimate(source.size):
            return x.with_operands([_rounded(source)])
    if isinstance(x.op, Cast) and x.operands[0].dtype.name == "bfloat16":
        return x
    return ops.cast(ops.cast(x, dtype_named("bfloat16")), FLOAT32)


def _is_depthwise(node: Node) -> bool:
    """Whether it is many products with a vector, which use each number too seldom to gain."""
    a, b = node.operands
    if not isinstance(op := node.op, Contract):
        return b.shape[0] != 1 and b.shape[1] == 1
    sizes = dict(zip(op.left + op.right, a.shape + b.shape, strict=True))
    rows, columns, batch = (
        math.prod(sizes[c] for c in op.result if (c in op.left, c in op.right) == sides)
        for sides in ((True, False), (False, True), (True, True))
    )
    return batch != 1 and 1 in (rows, columns)
