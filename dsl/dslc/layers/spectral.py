"""Layers that act on frequencies. A complex tensor has a last axis of (real, imaginary)."""

from collections.abc import Callable
from functools import partial
from operator import mul
from typing import Literal

import numpy as np
from pydantic import Field

from dslc.ir import Node, ops
from dslc.layers import initializers
from dslc.layers.base import Layer, Manual, expect_axes
from dslc.layers.convolution import pointwise
from dslc.layers.scope import Scope
from dslc.options import OptionError, Size
from dslc.sizes import Symbolic


def _complex_product(product: Callable[[Node, Node], Node], a: Node, b: Node) -> Node:
    (a_real, a_imaginary), (b_real, b_imaginary) = ((x[..., 0], x[..., 1]) for x in (a, b))
    real = product(a_real, b_real) - product(a_imaginary, b_imaginary)
    return ops.stack([real, product(a_real, b_imaginary) + product(a_imaginary, b_real)], -1)


def _waves(length: int, modes: int, like: Node) -> Node:
    """`[length, modes, 2]`: the first columns of the DFT's matrix."""
    steps, frequencies = (ops.cast(ops.iota(size), np.int64) for size in (length, modes))
    phases = ops.apply("fmod", steps[:, None] * frequencies, ops.full((), length, np.int64))
    angles = ops.cast(phases, like.dtype) * (-2 * np.pi) / ops.full((), length, like.dtype)
    return ops.stack([ops.cos(angles), ops.sin(angles)], -1)


def _through_modes(x: Node, modes: int, change: Callable[[Node], Node]) -> Node:
    """`irfft(change(rfft(x)[..., :modes]))`. An FFT is planned for one length; a product is not."""
    length = x.shape[-1]
    if not isinstance(length, Symbolic):
        return ops.irfft(change(ops.rfft(x)[:, :, :modes]), length)
    waves, doubled = _waves(length, modes, x), 2 * ops.iota(modes)[:, None]
    # A mode stands for its mirror image too, unless it is its own.
    is_own = ops.equal(doubled, 0) | ops.equal(doubled, ops.full((), length, doubled.dtype))
    weights = (2 - ops.cast(is_own, x.dtype)) / ops.full((), length, x.dtype)
    spectrum = change(ops.einsum("bcn,nmp->bcmp", x, waves))
    return ops.einsum("bcmp,nmp->bcn", spectrum * weights, waves)


def fourier_filter(scope: Scope, x: Node) -> Node:
    _, channels, length = x.shape
    passes_all = initializers.constant(np.array([1.0, 0.0]))
    weight = scope.weight("weight", [channels, length // 2 + 1, 2], passes_all)
    return ops.irfft(_complex_product(mul, ops.rfft(x), weight), length)


class Spectral(Layer):
    out_channels: Size
    modes: Size = Field(description="How many of the lowest frequencies are kept.")

    def mix_modes(self, scope: Scope, x: Node) -> Node:
        expect_axes(x, "batch", "channels", "length")
        _, channels, length = x.shape
        out, modes = scope.size(self.out_channels, "out_channels"), scope.size(self.modes, "modes")
        if modes > length // 2 + 1:
            raise OptionError(f"a length of {length} has only {length // 2 + 1} modes", "modes")
        start = initializers.uniform(0, 1 / (channels * out))
        weight = scope.weight("weight", [channels, out, modes, 2], start)
        mix = partial(ops.einsum, "bim,iom->bom")
        return _through_modes(x, modes, lambda spectrum: _complex_product(mix, spectrum, weight))


class SpectralConv1d(Spectral):
    """`irfft(einsum("bim,iom->bom", rfft(x)[:, :, :modes], weight))`."""

    manual = Manual(
        "`[batch, in, length]` → `[batch, out_channels, length]`",
        "`weight` `[in, out_channels, modes, 2]`, the last axis real and imaginary",
        torch="fft.rfft, fft.irfft",
        onnx="DFT",
        paddle="fft.rfft, fft.irfft",
    )

    kind: Literal["spectral_conv1d"]

    def build(self, scope: Scope, x: Node) -> Node:
        return self.mix_modes(scope, x)


class Fno1d(Spectral):
    """A layer of a Fourier neural operator: `spectral(x) + skip(x)`."""

    manual = Manual(
        "`[batch, in, length]` → `[batch, out_channels, length]`",
        "`spectral`, a `spectral_conv1d`; `skip`, a `conv1d` of width 1",
    )

    kind: Literal["fno1d"]

    def build(self, scope: Scope, x: Node) -> Node:
        y = self.mix_modes(scope.child("spectral"), x)
        return y + pointwise(scope.child("skip"), x, y.shape[1])


class FourierFilter1d(Layer):
    """`irfft(rfft(x) * weight)`. It starts by passing every frequency unchanged."""

    manual = Manual(
        "`[batch, channels, length]` → the same",
        "`weight` `[channels, length//2 + 1, 2]`",
        torch="fft.rfft, fft.irfft",
        onnx="DFT",
        paddle="fft.rfft, fft.irfft",
    )

    kind: Literal["fourier_filter1d"]

    def build(self, scope: Scope, x: Node) -> Node:
        expect_axes(x, "batch", "channels", "length")
        return fourier_filter(scope, x)
