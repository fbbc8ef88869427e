"""The discrete Fourier transform. A complex tensor has a last axis of (real, imaginary)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dslc.ir import ops
from dslc.ir.graph import Node, Primitive
from dslc.ir.types import TensorType, require
from dslc.sizes import fix, symbols_in
from dslc_runtime.engine import Array


@dataclass(frozen=True)
class Fourier(Primitive):
    """Transforms `[..., n, 2]` along `n`. Neither direction is scaled."""

    inverse: bool

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        fits = len(x.shape) > 1 and x.shape[-1] == 2 and x.dtype.kind == "f"
        require(fits, f"{x} is no complex tensor")
        return x

    def evaluate(self, *operands: Array) -> Array:
        signal = operands[0][..., 0] + 1j * operands[0][..., 1].astype(np.float64)
        result = np.fft.ifft(signal, norm="forward") if self.inverse else np.fft.fft(signal)
        return np.stack([result.real, result.imag], axis=-1)

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        return [Fourier(not self.inverse)(cotangent)]


def fft(x: Node, inverse: bool = False) -> Node:
    """As `numpy.fft.fft` and `ifft`, on `[..., n, 2]`."""
    fix(symbols_in(x.shape[-2:]))  # it is planned for one length, which --emit must know now
    result = Fourier(inverse)(x)
    return result * (1 / x.shape[-2]) if inverse else result


def rfft(x: Node) -> Node:
    """`[..., n]` to `[..., n // 2 + 1, 2]`."""
    return fft(ops.pad(x[..., None], [(0, 1)]))[..., : x.shape[-1] // 2 + 1, :]


def irfft(spectrum: Node, length: int) -> Node:
    """`[..., modes, 2]` to `[..., length]`. Modes that are not given are zero."""
    spectrum = spectrum[..., : length // 2 + 1, :]
    modes = np.arange(spectrum.shape[-2])
    # A mode stands for its mirror image too, unless it is its own.
    weights = np.where(2 * modes % length == 0, 1, 2)[:, None] / length
    weighted = spectrum * ops.constant(weights, spectrum.dtype)
    return Fourier(inverse=True)(ops.pad(weighted, [(0, length - len(modes)), (0, 0)]))[..., 0]
