"""Sums, products and extremes over axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dslc.ir import ops
from dslc.ir.graph import Node, Primitive
from dslc.ir.primitives.elementwise import FUNCTIONS
from dslc.ir.types import DType, Scalar, TensorType, require
from dslc_runtime.engine import Array

Axes = int | Sequence[int] | None

REDUCERS = ("add", "mul", "maximum", "minimum")


def neutral_element(function: str, dtype: DType) -> Scalar:
    """The result of reducing nothing."""
    low: Scalar
    high: Scalar
    if dtype.kind == "f":
        low, high = -math.inf, math.inf
    elif dtype.kind == "b":
        low, high = False, True
    else:
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return {"add": 0, "mul": 1, "maximum": low, "minimum": high}[function]


@dataclass(frozen=True)
class Reduce(Primitive):
    """Combines along `axes` with an elementwise function, and drops them."""

    function: str
    axes: tuple[int, ...]

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(self.function in REDUCERS, f"{self.function} is no reduction")
        require(x.dtype.kind in FUNCTIONS[self.function].kinds, f"cannot {self.function} {x}")
        present = tuple(axis for axis in range(len(x.shape)) if axis in self.axes)
        require(self.axes == present, f"{x} cannot be reduced over the axes {self.axes}")
        kept = tuple(size for axis, size in enumerate(x.shape) if axis not in self.axes)
        return TensorType(kept, x.dtype)

    def evaluate(self, *operands: Array) -> Any:
        (x,) = operands
        ufunc: Any = FUNCTIONS[self.function].numpy
        wide = np.float64 if x.dtype.kind == "f" else x.dtype  # the reference is the more exact
        return ufunc.reduce(x, self.axes, wide, initial=neutral_element(self.function, x.dtype))

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        (x,) = node.operands
        result, cotangent = (ops.expand_dims(y, self.axes) for y in (node, cotangent))

        def across(function: str, y: Node) -> Node:
            return reduce(function, y, self.axes, keepdims=True)

        gradient = reduction_gradient(self.function, x, result, cotangent, across)
        return [ops.broadcast_to(gradient, x.shape)]


def reduction_gradient(
    function: str, x: Node, result: Node, cotangent: Node, across: Callable[[str, Node], Node]
) -> Node:
    """The gradient of `result = across(function, x)`. Equal extremes share it evenly."""
    if function == "add":
        return cotangent
    if function == "mul":
        is_zero = ops.equal(x, 0)
        nonzero = ops.where(is_zero, 1, x)
        other_zeros = across("add", ops.cast(is_zero, x.dtype)) - ops.cast(is_zero, x.dtype)
        return ops.where(other_zeros > 0, 0, cotangent * across("mul", nonzero) / nonzero)
    wins = ops.equal(x, result)
    return ops.where(wins, cotangent / across("add", ops.cast(wins, x.dtype)), 0)


def reduce(function: str, x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    """Over all axes by default."""
    chosen = _chosen(x, axes)
    reduced = Reduce(function, chosen)(x) if chosen else x
    return ops.expand_dims(reduced, chosen) if keepdims else reduced


def _chosen(x: Node, axes: Axes) -> tuple[int, ...]:
    listed = range(x.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
    return tuple(sorted(ops.axis_of(x, axis) for axis in listed))


def sum(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    return reduce("add", x, axes, keepdims)


def mean(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    count = math.prod(x.shape[axis] for axis in _chosen(x, axes))
    return sum(x, axes, keepdims) / count


def amax(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    return reduce("maximum", x, axes, keepdims)


def amin(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    return reduce("minimum", x, axes, keepdims)


def argmax(x: Node, axis: int, keepdims: bool = False) -> Node:
    """The int32 position of the first maximum, or of the first NaN."""
    wins = ops.equal(x, amax(x, axis, keepdims=True)) | ops.not_equal(x, x)
    return amin(ops.where(wins, ops.positions(x.shape, axis), x.shape[axis] - 1), axis, keepdims)
