"""Another package's passes. Each changes a result, so that it is seen to have run."""

import math

import numpy as np

from dslc.ir import Graph, ops
from dslc.ir.primitives.elementwise import Elementwise
from dslc.ir.rewrite import rewrite


def exp_of_log(node):
    if node.op == Elementwise("exp") and node.operands[0].op == Elementwise("log"):
        return node.operands[0].operands[0]
    return None


def cancel(graph):
    return rewrite(graph, [exp_of_log])


def erf_by_rows(node):
    """A rough erf, for small tensors."""
    if node.op != Elementwise("erf") or math.prod(node.shape) > 1000:
        return None
    (x,) = node.operands
    slopes = ops.constant(np.full(node.shape, 1.2), node.dtype)
    return ops.stack([ops.tanh((slopes * x)[row]) for row in range(node.shape[0])])


def unroll(graph: Graph) -> Graph:
    if not any(node.op == Elementwise("erf") for node in graph.nodes):
        return graph
    return Graph(dict(rewrite(graph, [erf_by_rows]).outputs))
