"""Layers that act on each position's features."""

from typing import Literal

from pydantic import Field

from dslc.ir import Node, ops, part_scope
from dslc.layers import initializers
from dslc.layers.base import Layer, Manual, expect_at_least
from dslc.layers.scope import Scope
from dslc.nn.activations import silu
from dslc.nn.linear import linear
from dslc.options import OptionError, Probability, Size


def project(scope: Scope, x: Node, width: int, bias: bool = True) -> Node:
    """A linear layer with its own parameters, which many kinds are made of."""
    expect_at_least(x, 1)
    start = initializers.fan_in_uniform(x.shape[-1])
    weight = scope.weight("weight", [width, x.shape[-1]], start)
    with part_scope(scope.part):
        return linear(x, weight, scope.bias("bias", [width], start) if bias else None)


class Linear(Layer):
    """`x @ weight.T + bias`."""

    manual = Manual(
        "`[…, in]` → `[…, out_features]`",
        "`weight` `[out_features, in]`, `bias` `[out_features]`",
        torch="nn.Linear",
        onnx="Gemm, MatMul",
        paddle="nn.Linear (its weight is transposed)",
    )

    kind: Literal["linear"]
    out_features: Size
    bias: bool = True

    def build(self, scope: Scope, x: Node) -> Node:
        return project(scope, x, scope.size(self.out_features, "out_features"), self.bias)


class Embedding(Layer):
    """`weight[indices]`."""

    manual = Manual(
        "integers `[…]` → `[…, embedding_dim]`",
        "`weight` `[num_embeddings, embedding_dim]`",
        torch="nn.Embedding",
        onnx="Gather",
        paddle="nn.Embedding",
    )
    floats_only = False

    kind: Literal["embedding"]
    num_embeddings: Size
    embedding_dim: Size
    padding_idx: int | None = Field(None, description="A row that starts at zero and never learns.")

    def build(self, scope: Scope, indices: Node) -> Node:
        rows = scope.size(self.num_embeddings, "num_embeddings")
        width = scope.size(self.embedding_dim, "embedding_dim")
        start = scope.drawn_by((rows, width), default=initializers.normal(1.0))
        if self.padding_idx is not None:
            if not -rows <= self.padding_idx < rows:
                raise OptionError(f"there is no such row among {rows}", "padding_idx")
            start = initializers.with_zero_row(start, self.padding_idx)
        y = ops.gather(
            scope.parameter("weight", [rows, width], start), scope.indices(indices, rows)
        )
        if self.padding_idx is None:
            return y
        return ops.where(ops.equal(indices, self.padding_idx % rows)[..., None], ops.detach(y), y)


class Dropout(Layer):
    """In training, zeroes each value with probability `p`, and divides the rest by `1 - p`."""

    manual = Manual("any → the same", torch="nn.Dropout", onnx="Dropout", paddle="nn.Dropout")

    kind: Literal["dropout"]
    p: Probability = 0.5

    def build(self, scope: Scope, x: Node) -> Node:
        return scope.dropout(x, self.p, "p")


class SwiGlu(Layer):
    """`down_proj(silu(gate_proj(x)) * up_proj(x))`."""

    manual = Manual(
        "`[…, width]` → the same",
        "the linear layers `gate_proj`, `up_proj` and `down_proj`",
        torch="LlamaMLP, in transformers",
        paddle="nn.functional.swiglu, between linear layers",
    )

    kind: Literal["swiglu"]
    intermediate_size: Size
    bias: bool = True

    def build(self, scope: Scope, x: Node) -> Node:
        inner = scope.size(self.intermediate_size, "intermediate_size")
        gate = project(scope.child("gate_proj"), x, inner, self.bias)
        up = project(scope.child("up_proj"), x, inner, self.bias)
        return project(scope.child("down_proj"), silu(gate) * up, x.shape[-1], self.bias)
