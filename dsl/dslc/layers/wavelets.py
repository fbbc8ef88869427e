"""One level of the discrete wavelet transform."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from dslc.ir import Node, ops
from dslc.layers.base import Layer, Manual, expect_axes
from dslc.layers.scope import Scope
from dslc_runtime.engine import Array


def daubechies(moments: int) -> Array:
    """The low and the high filter, `[2, 2 * moments]`, from the roots of Daubechies' polynomial."""
    low = np.poly([-1.0] * moments)
    for root in np.roots([math.comb(moments - 1 + k, k) for k in reversed(range(moments))]):
        pair = np.roots([1, 4 * root - 2, 1])
        low = np.convolve(low, [1, -min(pair, key=abs)])  # the root inside the unit circle
    low = low.real * math.sqrt(2) / low.real.sum()
    return np.stack([low, low[::-1] * (-1) ** np.arange(len(low))])


class Dwt(Layer):
    wavelet: Literal["haar", "db1", "db2", "db3", "db4", "db5", "db6", "db7", "db8"] = Field(
        "haar", description="As PyWavelets names it: `dbN` has 2N taps, and `haar` is `db1`."
    )

    @property
    def filters(self) -> Array:
        return daubechies(1 if self.wavelet == "haar" else int(self.wavelet[2:]))

    def transform(self, x: Node, bands: Array) -> Node:
        channels = x.shape[1]
        each = ops.broadcast_to(ops.constant(bands, x.dtype), [channels, *bands.shape])
        weight = ops.reshape(each, [channels * len(bands), 1, *bands.shape[1:]])
        return ops.convolve(x, weight, strides=[2] * (x.ndim - 2), groups=channels)


class Dwt1d(Dwt):
    """One level, at stride 2 with no padding. Each channel becomes its low band, then its high."""

    manual = Manual(
        "`[batch, channels, n]` → `[batch, 2*channels, (n - taps)//2 + 1]`",
        torch="dwt, in PyWavelets",
        onnx="Conv",
    )

    kind: Literal["dwt1d"]

    def build(self, scope: Scope, x: Node) -> Node:
        expect_axes(x, "batch", "channels", "length")
        return self.transform(x, self.filters)


class Dwt2d(Dwt):
    """As `dwt1d`, along two axes. Each channel becomes four, in PyWavelets' order: the
    approximation, then the horizontal, vertical and diagonal details.
    """

    manual = Manual(
        "`[batch, channels, height, width]` → `[batch, 4*channels, height′, width′]`",
        torch="dwt2, in PyWavelets",
        onnx="Conv",
    )

    kind: Literal["dwt2d"]

    def build(self, scope: Scope, x: Node) -> Node:
        expect_axes(x, "batch", "channels", "height", "width")
        filters = self.filters
        bands = [np.outer(down, across) for across in filters for down in filters]
        return self.transform(x, np.stack(bands))
