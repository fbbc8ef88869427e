"""Matrix products and the Fourier transform."""

from dslc.ir import Node, ops
from dslc.ir.types import require
from dslc.onnx.operators.registry import operator

operator("MatMul")(ops.matmul)


@operator("Gemm")
def gemm(
    a: Node,
    b: Node,
    c: Node | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    a = ops.swapaxes(a, -1, -2) if transA and a.ndim > 1 else a
    b = ops.swapaxes(b, -1, -2) if transB else b
    product = _scaled(a @ b, alpha)
    if c is None or beta == 0:
        return product
    return product + ops.broadcast_to(_scaled(c, beta), product.shape)


def _scaled(x: Node, factor: float) -> Node:
    return x if factor == 1 else x * factor


@operator("Einsum")
def einsum(*operands: Node, equation: str) -> Node:
    return ops.einsum(equation, *operands)


@operator("DFT", since=20)
def dft(
    x: Node,
    *,
    dft_length: int | None = None,
    axis: int = -2,
    inverse: int = 0,
    onesided: int = 0,
) -> Node:
    axis = ops.axis_of(x, axis)
    require(axis < x.ndim - 1 and x.shape[-1] in (1, 2), "its last axis must hold 1 or 2 parts")
    signal = ops.pad(ops.moveaxis(x, axis, -2), [(0, 2 - x.shape[-1])])
    given = signal.shape[-2]
    if inverse and onesided:
        result = ops.irfft(signal, dft_length or 2 * (given - 1))[..., None]
    else:
        length = dft_length or given
        result = ops.fft(ops.pad(signal, [(0, length - given), (0, 0)]), bool(inverse))
        result = result[..., : length // 2 + 1, :] if onesided else result
    return ops.moveaxis(result, -2, axis)


@operator("DFT")
def dft_along_first_signal_axis(
    x: Node, *, dft_length: int | None = None, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Node:
    return dft(x, dft_length=dft_length, axis=axis, inverse=inverse, onesided=onesided)
