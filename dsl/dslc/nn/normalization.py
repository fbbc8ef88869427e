"""Normalisation. The gradients are in closed form, and can be differentiated again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dslc.ir import Node, ops

Average = Callable[[Node], Node]  # a mean that keeps its axes


@dataclass(frozen=True)
class Standardized:
    values: Node
    mean: Node
    variance: Node  # biased


def standardize(x: Node, average: Average, eps: float) -> Standardized:
    def rule(cotangent: Node, y: Node, _: Node, scale: Node) -> list[Node | None]:
        return [scale * (cotangent - average(cotangent) - y * average(cotangent * y)), None]

    mean = average(x)
    centered = x - mean
    variance = average(centered * centered)
    scale = 1 / ops.sqrt(variance + eps)
    return Standardized(ops.custom_gradient(centered * scale, [x, scale], rule), mean, variance)


def layer_norm(x: Node, eps: float, axes: int | Sequence[int] = -1) -> Node:
    return standardize(x, lambda y: ops.mean(y, axes, keepdims=True), eps).values


def rms_norm(x: Node, eps: float, axes: int | Sequence[int] = -1) -> Node:
    def rule(cotangent: Node, y: Node, _: Node, scale: Node) -> list[Node | None]:
        return [scale * (cotangent - y * ops.mean(cotangent * y, axes, keepdims=True)), None]

    scale = 1 / ops.sqrt(ops.mean(x * x, axes, keepdims=True) + eps)
    return ops.custom_gradient(x * scale, [x, scale], rule)


def normalize_with(x: Node, mean: Node, variance: Node, eps: float) -> Node:
    return (x - mean) * (1 / ops.sqrt(variance + eps))
