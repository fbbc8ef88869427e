"""Pooling over the last axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dslc.ir import Node, ops
from dslc.nn.linear import Margins


@dataclass(frozen=True)
class Window:
    sizes: Sequence[int]
    strides: Sequence[int]
    margins: Margins
    dilations: Sequence[int]
    ceil_mode: bool = False

    @property
    def axes(self) -> range:
        """Those of one window, in the result of `over`."""
        return range(-len(self.sizes), 0)

    def over(self, x: Node, fill: float, beyond: float | None = None) -> Node:
        """`[..., *places, *sizes]`. `ceil_mode` may reach past the margins, and finds `beyond`."""
        overhangs = [(0, self._overhang(axis)) for axis in self.axes]
        padded = ops.pad(x, self.margins, fill)
        extended = ops.pad(padded, overhangs, fill if beyond is None else beyond)
        return ops.windows(extended, self.sizes, self.strides, self.dilations)

    def _overhang(self, axis: int) -> int:
        """Room for one more window, unless that would start after the data."""
        if not self.ceil_mode:
            return 0
        reach = (self.sizes[axis] - 1) * self.dilations[axis] + 1
        return max(0, min(self.strides[axis], reach - self.margins[axis][1]) - 1)


def max_pool(x: Node, window: Window) -> Node:
    """Of equal maxima the first gets the whole gradient, as in PyTorch."""
    count = math.prod(window.sizes)

    def ranks() -> Node:
        return ops.reshape(ops.iota(count), window.sizes)

    def rule(cotangent: Node, _: Node, __: Node, winner: Node) -> list[Node | None]:
        spread = ops.expand_dims(cotangent, window.axes)
        return [ops.where(ops.equal(ranks(), winner), spread, 0), None]

    windows = window.over(x, -math.inf)
    largest = ops.amax(windows, window.axes)
    wins = ops.equal(windows, ops.expand_dims(largest, window.axes))
    winner = ops.amin(ops.where(wins, ranks(), count), window.axes, keepdims=True)
    return ops.custom_gradient(largest, [windows, winner], rule)


def average_pool(x: Node, window: Window, count_include_pad: bool = True) -> Node:
    total = ops.sum(window.over(x, 0), window.axes)
    if not window.ceil_mode and (count_include_pad or not any(map(any, window.margins))):
        return total * (1 / math.prod(window.sizes))
    ones = ops.full(x.shape[window.axes.start :], 1, x.dtype)
    return total / ops.sum(window.over(ones, count_include_pad, beyond=0), window.axes)
