"""Activation functions, with PyTorch's defaults."""

import math
from collections.abc import Callable, Sequence

from dslc.ir import Node, ops
from dslc.ir.graph import postorder
from dslc.ir.rewrite import representatives


def leaky_relu(x: Node, negative_slope: float = 0.01) -> Node:
    return ops.where(x > 0, x, x * negative_slope)


def gelu(x: Node, approximate: str = "none") -> Node:
    root, cubic = math.sqrt(2 / math.pi), 0.044715

    def odd(x: Node) -> Node:
        if approximate == "tanh":
            return ops.tanh(root * (x + cubic * x**3))
        return ops.erf(x * math.sqrt(0.5))

    def slope(x: Node) -> Node:
        if approximate == "tanh":
            steepness = (1 - odd(x) ** 2) * (1 + 3 * cubic * x**2)
        else:
            steepness = ops.exp(-0.5 * x**2)
        return 0.5 * (1 + odd(x)) + 0.5 * root * x * steepness

    return _with_slope(0.5 * x * (1 + odd(x)), x, slope)


def silu(x: Node) -> Node:
    def slope(x: Node) -> Node:
        return ops.sigmoid(x) * (1 + x * (1 - ops.sigmoid(x)))

    return _with_slope(x * ops.sigmoid(x), x, slope)


def _with_slope(y: Node, x: Node, slope: Callable[[Node], Node]) -> Node:
    """The backward pass then needs one tensor, and not each factor of `y`."""
    return ops.custom_gradient(y, [x], lambda cotangent, _, x: [cotangent * slope(x)])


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
