"""Between float32 and the 16-bit floats. Rounding is to the nearest, and on a tie to the even.

Where a processor has no instructions for float16, LLVM's `half` calls routines of a C compiler's
runtime that this process lacks. So that type appears nowhere but here.
"""

from dataclasses import replace
from typing import Any

from llvmlite import ir

from dslc_runtime.cpu.host import host
from dslc_runtime.cpu.native.vector import HALVES, Vector

_EXTRA_BITS = 13  # of float32's fraction, over float16's
_EXTRA_BIAS = (127 - 15) << 23
_INFINITY, _HALF_INFINITY, _HALF_NAN = 0x7F800000, 0x7C00, 0x7E00


def cast(x: Vector, dtype: str) -> Vector:
    """As `Vector.cast`, where either type may be a 16-bit float."""
    if x.dtype == dtype:
        return x
    wide = _widened(x) if x.dtype in HALVES else x
    return _rounded(wide.cast("float32"), dtype) if dtype in HALVES else wide.cast(dtype)


def _widened(x: Vector) -> Vector:
    bits = x.reinterpret("uint16").cast("uint32")
    if x.dtype == "bfloat16":
        return (bits << 16).reinterpret("float32")
    if host().converts_float16:
        half = x.builder.bitcast(x.value, _lanes_of(ir.HalfType(), x))
        return replace(
            x, dtype="float32", value=x.builder.fpext(half, _lanes_of(ir.FloatType(), x))
        )
    size = bits & 0x7FFF
    moved = size << _EXTRA_BITS
    subnormal = (size.cast("int32").cast("float32") * 2.0**-24).reinterpret("uint32")
    finite = (size < 0x400).choose(subnormal, moved + _EXTRA_BIAS)
    unsigned = (size < _HALF_INFINITY).choose(finite, moved | _INFINITY)
    return (unsigned | (bits & 0x8000) << 16).reinterpret("float32")


def _rounded(x: Vector, dtype: str) -> Vector:
    bits, is_nan = x.reinterpret("uint32"), x.differs(x)
    if dtype == "bfloat16":
        short = is_nan.choose(bits.like(0x7FC0), _without_low_bits(bits, 16))
        return short.cast("uint16").reinterpret(dtype)
    if host().converts_float16:
        half = x.builder.fptrunc(x.value, _lanes_of(ir.HalfType(), x))
        return replace(x, value=half).reinterpret(dtype)
    size = x.intrinsic("fabs")
    # Between 0.5 and 1, float32's steps are those of float16's subnormals, so the sum rounds.
    subnormal = (size + 0.5).reinterpret("uint32") - size.like(0.5).reinterpret("uint32")
    normal = _without_low_bits(size.reinterpret("uint32") - _EXTRA_BIAS, _EXTRA_BITS)
    finite = (size < 2.0**-14).choose(subnormal, normal)
    beyond = is_nan.choose(bits.like(_HALF_NAN), _HALF_INFINITY)
    short = (size < 2.0**16).choose(finite, beyond) | (bits >> 16 & 0x8000)
    return short.cast("uint16").reinterpret(dtype)


def _without_low_bits(bits: Vector, count: int) -> Vector:
    return (bits + ((1 << count - 1) - 1) + (bits >> count & 1)) >> count


def _lanes_of(element: Any, like: Vector) -> Any:
    return element if like.width == 1 else ir.VectorType(element, like.width)
