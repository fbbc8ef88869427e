"""Activations as layers of their own, where they can take options."""

from typing import Literal

from pydantic import Field

from dslc.ir import Node, ops
from dslc.layers.base import Layer, Manual, axis_of
from dslc.layers.scope import Scope
from dslc.nn import activations
from dslc.options import Positive

SAME = "any → the same"


class Relu(Layer):
    """`max(x, 0)`."""

    manual = Manual(SAME, torch="nn.ReLU", onnx="Relu", paddle="nn.ReLU")

    kind: Literal["relu"]

    def build(self, scope: Scope, x: Node) -> Node:
        return ops.relu(x)


class LeakyRelu(Layer):
    """`x` where it is positive, and `negative_slope * x` elsewhere."""

    manual = Manual(SAME, torch="nn.LeakyReLU", onnx="LeakyRelu", paddle="nn.LeakyReLU")

    kind: Literal["leaky_relu"]
    negative_slope: float = 0.01

    def build(self, scope: Scope, x: Node) -> Node:
        return activations.leaky_relu(x, self.negative_slope)


class Sigmoid(Layer):
    """`1 / (1 + exp(-x))`."""

    manual = Manual(SAME, torch="nn.Sigmoid", onnx="Sigmoid", paddle="nn.Sigmoid")

    kind: Literal["sigmoid"]

    def build(self, scope: Scope, x: Node) -> Node:
        return ops.sigmoid(x)


class Tanh(Layer):
    """`tanh(x)`."""

    manual = Manual(SAME, torch="nn.Tanh", onnx="Tanh", paddle="nn.Tanh")

    kind: Literal["tanh"]

    def build(self, scope: Scope, x: Node) -> Node:
        return ops.tanh(x)


class Gelu(Layer):
    """`x * (1 + erf(x / sqrt(2))) / 2`."""

    manual = Manual(SAME, torch="nn.GELU", onnx="Gelu", paddle="nn.GELU")

    kind: Literal["gelu"]
    approximate: Literal["none", "tanh"] = "none"

    def build(self, scope: Scope, x: Node) -> Node:
        return activations.gelu(x, self.approximate)


class Silu(Layer):
    """`x * sigmoid(x)`."""

    manual = Manual(SAME, torch="nn.SiLU", onnx="Sigmoid, Mul", paddle="nn.Silu")

    kind: Literal["silu"]

    def build(self, scope: Scope, x: Node) -> Node:
        return activations.silu(x)


class Softplus(Layer):
    """`log(1 + exp(beta * x)) / beta`."""

    manual = Manual(SAME, torch="nn.Softplus", onnx="Softplus", paddle="nn.Softplus")

    kind: Literal["softplus"]
    beta: Positive = 1.0
    threshold: float = Field(20.0, description="Where `beta * x` is above this, the result is `x`.")

    def build(self, scope: Scope, x: Node) -> Node:
        return activations.softplus(x, self.beta, self.threshold)


class Softmax(Layer):
    """`exp(x) / sum(exp(x), dim)`."""

    manual = Manual(SAME, torch="nn.Softmax", onnx="Softmax", paddle="nn.Softmax")

    kind: Literal["softmax"]
    dim: int = -1

    def build(self, scope: Scope, x: Node) -> Node:
        return activations.softmax(x, axis_of(self.dim, x.ndim, "dim"))
