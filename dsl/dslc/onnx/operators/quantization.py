"""Linear quantization."""

import numpy as np

from dslc.ir import Node, ops
from dslc.ir.types import FLOAT32, INT32, DType
from dslc.onnx.operators.registry import operator
from dslc.onnx.tensors import dtype_of

UINT8 = np.dtype("uint8")


def _spread(values: Node, x: Node, axis: int, block_size: int) -> Node:
    """Scales or zero points, as float32 that broadcasts against `x`."""
    values = ops.cast(values, FLOAT32)
    if values.size == 1:
        return ops.reshape(values, ())
    axis = ops.axis_of(x, axis)
    if not block_size:
        return values[(...,) + (None,) * (x.ndim - axis - 1)]
    blocks = values.shape[axis]
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    copies = ops.broadcast_to(
        ops.expand_dims(values, axis + 1), [*before, blocks, block_size, *after]
    )
    return ops.narrow(ops.reshape(copies, [*before, -1, *after]), axis, 0, x.shape[axis])


def _saturated(x: Node, dtype: DType) -> Node:
    return ops.cast(ops.clamp(x, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


@operator("DequantizeLinear", note="integers of 8 bits or more")
def dequantize(
    x: Node,
    scale: Node,
    zero: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Node:
    real = ops.cast(x, FLOAT32)
    if zero is not None:
        real -= _spread(zero, x, axis, block_size)
    real *= _spread(scale, x, axis, block_size)
    return ops.cast(real, dtype_of(output_dtype)) if output_dtype else real


@operator("QuantizeLinear", note="integers of 8 bits or more")
def quantize(
    x: Node,
    scale: Node,
    zero: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Node:
    steps = ops.apply("rint", ops.cast(x, FLOAT32) / _spread(scale, x, axis, block_size))
    if zero is None:
        return _saturated(steps, dtype_of(output_dtype) if output_dtype else UINT8)
    return _saturated(steps + _spread(zero, x, axis, block_size), zero.dtype)


@operator("DynamicQuantizeLinear")
def dynamic_quantize(x: Node) -> list[Node]:
    low, high = ops.minimum(ops.amin(x), 0), ops.maximum(ops.amax(x), 0)
    scale = ops.where(high > low, (high - low) / 255, 1)
    zero = _saturated(ops.apply("rint", -low / scale), UINT8)
    return [quantize(x, scale, zero), scale, zero]


@operator("MatMulInteger")
def matmul_integer(
    a: Node, b: Node, a_zero: Node | None = None, b_zero: Node | None = None
) -> Node:
    a, b = ops.cast(a, INT32), ops.cast(b, INT32)
    if a_zero is not None:
        for_each_row = a_zero.ndim == 1 and a_zero.size > 1
        a -= ops.cast(a_zero[:, None] if for_each_row else a_zero, INT32)
    if b_zero is not None:
        b -= ops.cast(b_zero, INT32)
    return a @ b
