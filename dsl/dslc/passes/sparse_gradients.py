"""Keeps only the rows of a table's gradient that a batch touches.

The gradient of a gather adds a few rows into zeros as large as the table. Here they are added into
a short table, and each row of the long one has a slot in it: 0, which stays zero, if it was not
touched. The optimizer then gathers its gradient as it updates, and gets the same bits.
"""

import math

from dslc.ir import Graph, Node, ops
from dslc.ir.primitives.indexing import Scatter
from dslc.ir.primitives.leaves import Fill
from dslc.ir.rewrite import rewrite
from dslc.ir.types import INT32
from dslc.sizes import estimate

SMALLEST_TABLE = 1 << 18  # bytes; less stays in cache
SHORTEST_ROW = 32  # bytes, against 4 for its slot


def compact_sparse_gradients(graph: Graph) -> Graph:
    return rewrite(graph, [_compact])


def _compact(node: Node) -> Node | None:
    if node.op != Scatter("add") or len(node.operands) != 3:
        return None
    base, updates, indices = node.operands
    rows, *row = base.shape
    row_bytes = estimate(math.prod(row)) * node.dtype.itemsize
    is_sparse = 4 * (estimate(indices.size) + 1) <= estimate(rows)
    is_large = row_bytes >= SHORTEST_ROW and estimate(rows) * row_bytes >= SMALLEST_TABLE
    if not (isinstance(base.op, Fill) and is_sparse and is_large):
        return None
    # Of the indices that name one row, any may give it its slot.
    numbers = ops.reshape(ops.iota(indices.size) + 1, indices.shape)
    slots = ops.scatter(ops.full([rows], 0, INT32), indices, numbers, "set")
    short = ops.full([indices.size + 1, *row], base.op.value, node.dtype)
    return ops.gather(ops.scatter(short, ops.gather(slots, indices), updates), slots)
