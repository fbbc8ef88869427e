"""Another package's layers. They take every size for a plain int, as the release lets them."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from dslc.ir import Node, ops
from dslc.layers import Layer, Scope, initializers
from dslc.options import OptionError


class Prelu(Layer):
    """A leaky relu that learns a slope for each feature."""

    kind: Literal["prelu"]
    slope: float = 0.25

    def build(self, scope: Scope, x: Node) -> Node:
        slopes = scope.parameter("weight", x.shape[-1:], initializers.constant(self.slope))
        return ops.where(x > 0, x, slopes * x)


class Positions(Layer):
    """Adds a wave along time, and averages each position with those before it."""

    kind: Literal["positions"]
    longest: int = Field(12, gt=0)

    def build(self, scope: Scope, x: Node) -> Node:
        if len(x.shape) != 3:
            raise OptionError(f"needs [batch, time, width], not {list(x.shape)}")
        _, length, width = x.shape
        if length > self.longest:
            raise OptionError(f"takes {self.longest} steps at most, not {length}", "longest")
        wave = np.sin(np.arange(length)[:, None] / np.linspace(1, length, width))
        earlier = np.tril(np.ones((length, length))) / np.arange(1, length + 1)[:, None]
        x = x * math.sqrt(width) / math.log(length + 1) + ops.constant(wave, x.dtype)
        if length % 2 == 1:
            x = x + 1 / float(length)
        return ops.einsum("st,btw->bsw", ops.constant(earlier, x.dtype), x)[:, length // 2 :]


class RowByRow(Layer):
    """Squashes each row in a Python loop."""

    kind: Literal["row_by_row"]

    def build(self, scope: Scope, x: Node) -> Node:
        rows = x.shape[0]
        assert isinstance(rows, int) and rows >= 1
        flat = ops.reshape(x, (rows, int(np.prod(x.shape[1:]))))
        squashed = ops.stack([ops.tanh(flat[row]) for row in range(rows)])
        return ops.reshape(squashed, x.shape) + ops.constant(np.zeros(x.shape), x.dtype)


class Spread(Layer):
    """A penalty whose value depends on how many rows the step has."""

    kind: Literal["spread"]

    def build(self, scope: Scope, x: Node) -> Node:
        rows, width = x.shape
        if rows == 1:
            return ops.full((1, 1), 0, x.dtype) * ops.sum(x)
        others = ops.constant(1 - np.eye(rows), x.dtype)
        ranks = ops.constant(np.arange(rows)[:, None] / max(rows - 1, 1), x.dtype)
        alike = (x @ ops.swapaxes(x, 0, 1)) * others / math.sqrt(rows * width)
        factor = {4: 0.5}.get(rows, 1.0) * (2 if rows < 4 else 1) / min(rows, 3)
        return ops.sum(alike**2, 1, keepdims=True) * ranks * factor * rows**-0.5


class Gate(Layer):
    """Two inputs, a named size, a part with its own parameters, and dropout."""

    kind: Literal["gate"]
    hidden: int | str
    p: float = 0.0

    def build(self, scope: Scope, x: Node, control: Node) -> Node:
        hidden, part = scope.size(self.hidden, "hidden"), scope.child("project")
        start = initializers.uniform(-1 / math.sqrt(hidden), 1 / math.sqrt(hidden))
        weight = part.weight("weight", (control.shape[-1], hidden), start)
        bias = part.bias("bias", [hidden], lambda random, shape: random.normal(size=shape))
        opening = ops.mean(ops.sigmoid(control @ weight + bias), -1, keepdims=True)
        return scope.dropout(x, self.p) * opening


class Smooth(Layer):
    """The last value of a moving average, with a gradient of its own."""

    kind: Literal["smooth"]

    def build(self, scope: Scope, x: Node) -> Node:
        rows, length, width = x.shape
        rate = 2 / (length + 1)

        def step(state, slices):
            return [(1 - rate) * state[0] + rate * slices[0]], []

        start = ops.constant(np.zeros((rows, width)), x.dtype)
        (last,), _ = ops.scan(step, [start], [ops.swapaxes(x, 0, 1)])
        return ops.custom_gradient(last, [last], lambda cotangent, _, __: [cotangent / 2])


class Centre(Layer):
    """Takes off a running mean, which it keeps in a buffer."""

    kind: Literal["centre"]

    def build(self, scope: Scope, x: Node) -> Node:
        mean = scope.buffer("mean", x.shape[1:], 0.0)
        if scope.mode.training:
            scope.update("mean", 0.9 * mean + 0.1 * ops.sum(x, 0) / x.shape[0])
        return x - mean
