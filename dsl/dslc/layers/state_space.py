"""State-space layers."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np
from pydantic import Field

from dslc.ir import Node, Shape, ops
from dslc.layers import initializers
from dslc.layers.base import Layer, Manual, expect_axes
from dslc.layers.convolution import kernel_and_bias
from dslc.layers.dense import project
from dslc.layers.scope import Scope
from dslc.layers.spectral import fourier_filter
from dslc.nn.activations import silu, softplus
from dslc.nn.linear import add_channel_bias, linear
from dslc.options import Count, OptionError, Size
from dslc_runtime.engine import Array


def _time_first(x: Node) -> Node:
    return ops.swapaxes(x, 0, 1)


def _log_rates(_: np.random.Generator, shape: Shape) -> Array:
    """Each channel's states decay at the rates 1, 2, 3, …."""
    return np.broadcast_to(np.log(np.arange(1, shape[1] + 1)), shape)


class SelectiveScan(Layer):
    """`h = a*h + b*x` and `y = c*h + d*x` at each step, from `h = 0`."""

    manual = Manual("x, a, b, c and d, each `[batch, time, channels]` → the same", onnx="Scan")

    kind: Literal["selective_scan"]

    def build(self, scope: Scope, x: Node, a: Node, b: Node, c: Node, d: Node) -> Node:
        def step(state: list[Node], slices: list[Node]) -> tuple[list[Node], list[Node]]:
            decay, drive = slices
            h = decay * state[0] + drive
            return [h], [h]

        expect_axes(x, "batch", "time", "channels")
        if any(each.shape != x.shape for each in (a, b, c, d)):
            raise OptionError("needs five inputs of one shape", "inputs")
        initial = ops.full_like(x[:, 0], 0)
        _, (states,) = ops.scan(step, [initial], [_time_first(a), _time_first(b * x)])
        return c * _time_first(states) + d * x


class Mixer(Layer):
    d_state: Size = Field(16, description="The states of each inner channel.")
    d_conv: Count = Field(4, description="The width of the causal convolution.")
    expand: Count = Field(2, description="Inner channels for each of the input's.")

    def mix(self, scope: Scope, x: Node) -> Node:
        expect_axes(x, "batch", "time", "channels")
        width = x.shape[-1]
        both = project(scope.child("in_proj"), x, 2 * self.expand * width, bias=False)
        signal, gate = ops.split(both, 2, -1)
        signal = silu(self._convolve(scope.child("conv1d"), signal))
        y = self._select(scope, signal, rank=math.ceil(width / 16))
        return project(scope.child("out_proj"), y * silu(gate), width, bias=False)

    def _convolve(self, scope: Scope, x: Node) -> Node:
        channels = x.shape[-1]
        weight, bias = kernel_and_bias(scope, [channels, 1, self.d_conv], channels)
        past = [(self.d_conv - 1, 0)]
        y = ops.convolve(ops.swapaxes(x, 1, 2), weight, margins=past, groups=channels)
        return ops.swapaxes(add_channel_bias(y, bias), 1, 2)

    def _select(self, scope: Scope, x: Node, rank: int) -> Node:
        """The scan whose step length, and maps into and out of the state, depend on `x`."""
        batch, _, channels = x.shape
        states = scope.size(self.d_state, "d_state")
        chosen = project(scope.child("x_proj"), x, rank + 2 * states, bias=False)
        weight = scope.weight("dt_proj.weight", [channels, rank], initializers.fan_in_uniform(rank))
        bias = scope.parameter(
            "dt_proj.bias", [channels], initializers.Draw("step_biases", (0.001, 0.1))
        )
        lengths = softplus(linear(chosen[..., :rank], weight, bias))
        rates = -ops.exp(scope.parameter("A_log", [channels, states], _log_rates))

        def step(state: list[Node], slices: list[Node]) -> tuple[list[Node], list[Node]]:
            length, drive, enter, leave = slices
            h = ops.exp(length[..., None] * rates) * state[0] + drive[..., None] * enter[:, None]
            return [h], [ops.sum(h * leave[:, None], -1)]

        sequences = [lengths, lengths * x, *ops.split(chosen[..., rank:], 2, -1)]
        initial = ops.full([batch, channels, states], 0, x.dtype)
        _, (y,) = ops.scan(step, [initial], [_time_first(each) for each in sequences])
        return _time_first(y) + scope.parameter("D", [channels], initializers.ones) * x


class Mamba(Mixer):
    """Gu and Dao's mixer: a causal convolution, then a selective scan, gated and projected back.
    The scan's step length is made through a rank of `ceil(channels / 16)`.
    """

    manual = Manual(
        "`[batch, time, channels]` → the same",
        "`in_proj`, `conv1d`, `x_proj`, `dt_proj`, `A_log`, `D`, `out_proj`",
        torch="MambaMixer, in transformers",
        onnx="Conv, Scan",
    )

    kind: Literal["mamba"]

    def build(self, scope: Scope, x: Node) -> Node:
        return self.mix(scope, x)


class FourierMamba(Mixer):
    """`tanh(mamba(x) + fourier(x))`. The filter runs along time, and so is not causal."""

    manual = Manual(
        "`[batch, time, channels]` → the same",
        "`mamba`, as in that kind; `fourier.weight` `[channels, time//2 + 1, 2]`",
    )

    kind: Literal["fourier_mamba"]

    def build(self, scope: Scope, x: Node) -> Node:
        mixed = self.mix(scope.child("mamba"), x)
        filtered = fourier_filter(scope.child("fourier"), ops.swapaxes(x, 1, 2))
        return ops.tanh(mixed + ops.swapaxes(filtered, 1, 2))
