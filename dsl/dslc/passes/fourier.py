"""A fast Fourier transform as a graph: small DFT matrices, with twiddle factors between them.

Every stage is a matrix product with a fused epilogue, so each target's tuned product runs it.
"""

import math

import numpy as np

from dslc.ir import Node, ops
from dslc_runtime.engine import Array

LARGEST_RADIX = 32


def expand_fourier(x: Node, inverse: bool) -> Node:
    """The transform of `[..., n, 2]`, in O(n log n) for any n."""
    planes = ops.moveaxis(ops.reshape(x, [-1, *x.shape[-2:]]), -1, 0)
    result = _transform(planes, 1 if inverse else -1)
    return ops.reshape(ops.moveaxis(result, 0, -1), x.shape)


def _transform(x: Node, sign: int) -> Node:
    """Transforms the last axis of `[2, ..., n]`, whose planes are the real and imaginary parts."""
    n = x.shape[-1]
    if n <= LARGEST_RADIX:
        return ops.einsum("p...j,pjqk->q...k", x, _dft_matrix(n, sign, x))
    radices = [radix for radix in range(2, LARGEST_RADIX + 1) if n % radix == 0]
    if not radices:
        return _chirp_transform(x, sign)
    # Cooley and Tukey: input j * rest + m and output radix * l + k meet in two shorter transforms.
    stages = math.ceil(math.log(n, LARGEST_RADIX) - 1e-9)
    radix = min(radices, key=lambda candidate: abs(math.log(candidate**stages / n)))
    rest = n // radix
    columns = ops.reshape(x, [*x.shape[:-1], radix, rest])
    mixed = ops.einsum("p...jm,pjqk->q...km", columns, _dft_matrix(radix, sign, x))
    rows = _transform(_times(mixed, _roots(np.outer(range(radix), range(rest)), n, sign)), sign)
    return ops.reshape(ops.swapaxes(rows, -1, -2), x.shape)


def _chirp_transform(x: Node, sign: int) -> Node:
    """Bluestein's method: a transform of any length is a convolution of a convenient length."""
    n = x.shape[-1]
    length = 1 << (2 * n - 2).bit_length()
    chirp = _roots(np.arange(n) ** 2, 2 * n, sign)
    taps = np.concatenate([chirp, np.zeros(length - 2 * n + 1), chirp[:0:-1]]).conj()
    spectrum = _transform(ops.pad(_times(x, chirp), [(0, length - n)]), -1)
    convolved = _transform(_times(spectrum, np.fft.fft(taps) / length), 1)
    return _times(convolved[..., :n], chirp)


def _roots(powers: Array, n: int, sign: int) -> Array:
    roots: Array = np.exp(sign * 2j * np.pi * (powers % n) / n)
    return roots


def _dft_matrix(n: int, sign: int, like: Node) -> Node:
    """Axes: the input's plane and position, then the output's."""
    w = _roots(np.outer(range(n), range(n)), n, sign)
    planes = np.array([[w.real, w.imag], [-w.imag, w.real]])
    return ops.constant(planes.transpose(0, 2, 1, 3), like.dtype)


def _times(x: Node, factors: Array) -> Node:
    crossed = np.stack([-factors.imag, factors.imag])
    crossed = crossed.reshape(2, *[1] * (x.ndim - 1 - factors.ndim), *factors.shape)
    return x * ops.constant(factors.real, x.dtype) + x[::-1] * ops.constant(crossed, x.dtype)
