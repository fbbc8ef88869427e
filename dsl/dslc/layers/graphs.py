"""Convolutions over graphs and hypergraphs. Their work is linear in the edges."""

from typing import Literal

from pydantic import Field

from dslc.ir import Node, ops
from dslc.layers.base import Layer, Manual, expect_axes, expect_floats
from dslc.layers.initializers import xavier_uniform, zeros
from dslc.layers.scope import Scope
from dslc.nn.linear import linear
from dslc.options import OptionError, Size

PARAMETERS = "`weight` `[out_features, in]`, drawn as `xavier_uniform`; `bias` `[out_features]`"


def _send(x: Node, sources: Node, targets: Node, count: int) -> Node:
    """For each of `count` targets, the sum of the rows of `x` that are sent to it."""
    return ops.scatter(ops.full([count, x.shape[1]], 0, x.dtype), targets, ops.gather(x, sources))


def _degrees(scope: Scope, ends: Node, count: int, loops: int = 0) -> Node:
    """`[count, 1]`. A degree of 0 only ever scales zeros, so it is given as 1."""
    ones = ops.full(ends.shape, 1, scope.dtype)
    return ops.maximum(ops.scatter(ops.full([count], loops, scope.dtype), ends, ones), 1)[:, None]


class MessagePassing(Layer):
    floats_only = False

    out_features: Size
    bias: bool = True

    def messages(self, scope: Scope, nodes: Node, pairs: Node) -> Node:
        expect_axes(nodes, "nodes", "features")
        expect_floats(nodes)
        if pairs.ndim != 2 or pairs.shape[0] != 2:
            raise OptionError(f"needs a second input [2, pairs], not {list(pairs.shape)}", "inputs")
        width = scope.size(self.out_features, "out_features")
        return linear(nodes, scope.weight("weight", [width, nodes.shape[1]], xavier_uniform))

    def biased(self, scope: Scope, y: Node) -> Node:
        return y + scope.bias("bias", y.shape[1:], zeros) if self.bias else y


class GraphConv(MessagePassing):
    """Each node gets the sum of `weight @ source / sqrt(out_degree(source) * in_degree(target))`
    over the edges that lead to it. List an undirected edge in both directions.
    """

    manual = Manual(
        "nodes `[N, in]` and integer edges `[2, E]` (sources, targets) → `[N, out_features]`",
        PARAMETERS,
        torch="GCNConv, in PyTorch Geometric",
        onnx="Gather, ScatterND",
        paddle="geometric.send_u_recv",
    )

    kind: Literal["graph_conv"]
    self_loops: bool = Field(True, description="Adds an edge from each node to itself.")

    def build(self, scope: Scope, nodes: Node, edges: Node) -> Node:
        messages, count = self.messages(scope, nodes, edges), nodes.shape[0]
        scope.indices(edges, count)
        sources, targets = edges[0], edges[1]
        sent = messages / ops.sqrt(_degrees(scope, sources, count, self.self_loops))
        received = _send(sent, sources, targets, count)
        if self.self_loops:
            received += sent
        y = received / ops.sqrt(_degrees(scope, targets, count, self.self_loops))
        return self.biased(scope, y)


class HypergraphConv(MessagePassing):
    """`Dv^-½ H De^-1 Hᵀ Dv^-½ X Wᵀ + bias`, where H is the incidence matrix, and Dv and De are the
    degrees of nodes and hyperedges. Hyperedges are numbered from 0, and below K.
    """

    manual = Manual(
        "nodes `[N, in]` and integer incidences `[2, K]` (nodes, hyperedges) → `[N, out_features]`",
        PARAMETERS,
        onnx="Gather, ScatterND",
        paddle="geometric.send_u_recv",
    )

    kind: Literal["hypergraph_conv"]

    def build(self, scope: Scope, nodes: Node, incidences: Node) -> Node:
        messages = self.messages(scope, nodes, incidences)
        count, most_edges = nodes.shape[0], incidences.shape[1]
        members = scope.indices(incidences[0], count)
        edges = scope.indices(incidences[1], most_edges)
        scale = 1 / ops.sqrt(_degrees(scope, members, count))
        pooled = _send(messages * scale, members, edges, most_edges)
        means = pooled / _degrees(scope, edges, most_edges)
        return self.biased(scope, _send(means, edges, members, count) * scale)
