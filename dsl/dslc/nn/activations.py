"""Activation functions, with PyTorch's defaults."""

import math
from collections.abc import Callable, Sequence

from dslc.ir import Node, ops
from dslc.ir.graph import postorder
from dslc.ir.rewrite import representatives


def leaky_relu(x: Node, negative_slope: float = 0.01) -> Node:
    return ops.where(x > 0, x, x * negative_slope)


def gelu(x: Node, approximate: str = "none") -> Node:
    if approximate == "tanh":
        return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5)))


def silu(x: Node) -> Node:
    return x * ops.sigmoid(x)


def softplus(x: Node, beta: float = 1.0, threshold: float = 20.0) -> Node:
    def rule(cotangent: Node, _: Node, z: Node) -> list[Node]:
        return [ops.where(z > threshold, cotangent, cotangent * ops.sigmoid(z))]

    z = x * beta
    smooth = ops.relu(z) + ops.log1p(ops.exp(-ops.abs(z)))
    return ops.custom_gradient(ops.where(z > threshold, z, smooth), [z], rule) / beta


def softmax(x: Node, axes: int | Sequence[int] = -1) -> Node:
    def rule(cotangent: Node, y: Node, _: Node) -> list[Node]:
        return [y * (cotangent - ops.sum(cotangent * y, axes, keepdims=True))]

    powers = ops.exp(x - ops.amax(x, axes, keepdims=True))
    return ops.custom_gradient(powers * (1 / ops.sum(powers, axes, keepdims=True)), [x], rule)


def softmax_axis(custom: Node) -> int | None:
    """If a node with a custom gradient is a softmax of its second operand, along which axis."""
    if len(custom.operands) != 2 or custom.operands[1].type != custom.type:
        return None
    value, x = custom.operands
    for axis in reversed(range(x.ndim)):
        candidate = softmax(x, axis).operands[0]
        chosen = representatives(postorder([value, candidate], known={x}))
        if value in chosen and chosen[candidate] is chosen[value]:
            return axis
    return None


ACTIVATIONS: dict[str, Callable[[Node], Node]] = {
    "relu": ops.relu,
    "leaky_relu": leaky_relu,
    "sigmoid": ops.sigmoid,
    "tanh": ops.tanh,
    "gelu": gelu,
    "silu": silu,
    "softplus": softplus,
    "softmax": softmax,
}
