"""Spiking neurons."""

from typing import Literal

from pydantic import Field

from dslc.ir import Node, ops
from dslc.layers.base import Layer, Manual, expect_axes
from dslc.layers.dense import project
from dslc.layers.scope import Scope
from dslc.options import Positive, Probability, Size


class Neurons(Layer):
    decay: Probability = 0.9
    threshold: float = 1.0
    alpha: Positive = Field(4.0, description="The step has the gradient of `sigmoid(alpha * ·)`.")

    def spikes(self, x: Node) -> Node:
        def surrogate(cotangent: Node, _: Node, excess: Node) -> list[Node]:
            smooth = ops.sigmoid(self.alpha * excess)
            return [cotangent * self.alpha * smooth * (1 - smooth)]

        def step(state: list[Node], slices: list[Node]) -> tuple[list[Node], list[Node]]:
            potential = self.decay * state[0] + slices[0]
            excess = potential - self.threshold
            spike = ops.custom_gradient(ops.cast(excess >= 0, x.dtype), [excess], surrogate)
            return [potential * (1 - spike)], [spike]

        _, (spikes,) = ops.scan(step, [ops.full_like(x[:, 0], 0)], [ops.swapaxes(x, 0, 1)])
        return ops.swapaxes(spikes, 0, 1)


class Lif(Neurons):
    """Leaky integrate-and-fire. At each step `v = decay*v + x`; the output s is 1 where
    `v >= threshold` and else 0; then `v = v*(1 - s)`. The gradient flows through that reset.
    """

    manual = Manual("`[batch, time, channels]` → the same", onnx="Scan")

    kind: Literal["lif"]

    def build(self, scope: Scope, x: Node) -> Node:
        expect_axes(x, "batch", "time", "channels")
        return self.spikes(x)


class SnnClassifier(Neurons):
    """`output(lif(input(x)))`, summed over time."""

    manual = Manual(
        "`[batch, time, channels]` → `[batch, out_features]`",
        "the linear layers `input` and `output`",
    )

    kind: Literal["snn_classifier"]
    hidden_size: Size
    out_features: Size

    def build(self, scope: Scope, x: Node) -> Node:
        expect_axes(x, "batch", "time", "channels")
        currents = project(scope.child("input"), x, scope.size(self.hidden_size, "hidden_size"))
        classes = scope.size(self.out_features, "out_features")
        return ops.sum(project(scope.child("output"), self.spikes(currents), classes), 1)
