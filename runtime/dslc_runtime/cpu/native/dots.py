"""`total + a · b`, where each lane of `a` and `b` is a word of two or four narrow numbers.

Each takes the instructions of a processor that has them, and is spelled out on any other.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from llvmlite import ir

from dslc_runtime.cpu.host import host
from dslc_runtime.cpu.native.vector import I8, I32, Vector, call

Dot = Callable[[Vector, Vector, Vector], Vector]

# LLVM has changed the types of these intrinsics' operands, and still reads the first ones.


def dot_bfloat16(a: Vector, b: Vector, total: Vector) -> Vector:
    if host().has_dot("dot_bfloat16", 4 * total.width):
        if host().is_x86:
            return _instruction(f"x86.avx512bf16.dpbf16ps.{32 * total.width}", I32, total, a, b)
        return _instruction("aarch64.neon.bfdot.v4f32.v16i8", I8, total, a, b)
    words = [x.reinterpret("uint32") for x in (a, b)]
    for halves in ([x & 0xFFFF0000 for x in words], [x << 16 for x in words]):  # x86's order
        first, second = (half.reinterpret("float32") for half in halves)
        total = first.fma(second, total)
    return total


def dot_int16(a: Vector, b: Vector, total: Vector) -> Vector:
    if not host().has_dot("dot_int16", 4 * total.width):
        return _spelled_out(a, b, total, 16)
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[total.width]
    pairs = (_lanes_as(ir.IntType(16), x) for x in (a, b))
    sums = total + replace(a, value=call(a.builder, f"llvm.x86.{name}", a.value.type, *pairs))
    # LLVM would reassociate the additions of unrolled steps, and then run out of registers.
    hidden, register = ir.FunctionType(sums.value.type, [sums.value.type]), "xv"[total.width == 16]
    return replace(sums, value=a.builder.asm(hidden, "", f"={register},0", [sums.value], False))


def dot_int8(a: Vector, b: Vector, total: Vector) -> Vector:
    if host().has_dot("dot_int8", 4 * total.width):
        return _instruction("aarch64.neon.sdot.v4i32.v16i8", I8, total, a, b)
    return _spelled_out(a, b, total, 8)


def dot_uint8_int8(a: Vector, b: Vector, total: Vector) -> Vector:
    if host().has_dot("dot_uint8_int8", 4 * total.width):
        return _instruction(f"x86.avx512.vpdpbusd.{32 * total.width}", I32, total, a, b)
    return _spelled_out(a.reinterpret("uint32"), b, total, 8)


def dot_int8_uint8(a: Vector, b: Vector, total: Vector) -> Vector:
    return dot_uint8_int8(b, a, total)


def dot_uint8_int7(a: Vector, b: Vector, total: Vector) -> Vector:
    if not host().has_dot("dot_uint8_int7", 4 * total.width):
        return dot_uint8_int8(a, b, total)
    name = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}
    kind, operands = ir.VectorType(ir.IntType(16), 2 * a.width), (_lanes_as(I8, x) for x in (a, b))
    pairs = call(a.builder, f"llvm.x86.{name[a.width]}", kind, *operands)
    return dot_int16(
        replace(a, value=a.builder.bitcast(pairs, a.value.type)), a.like(0x00010001), total
    )


def dot_int7_uint8(a: Vector, b: Vector, total: Vector) -> Vector:
    return dot_uint8_int7(b, a, total)


DOTS: dict[str, Dot] = {name: dot for name, dot in globals().items() if name.startswith("dot_")}


def _instruction(name: str, element: Any, total: Vector, a: Vector, b: Vector) -> Vector:
    operands = total.value, _lanes_as(element, a), _lanes_as(element, b)
    return replace(total, value=call(a.builder, f"llvm.{name}", total.value.type, *operands))


def _lanes_as(element: Any, x: Vector) -> Any:
    return x.builder.bitcast(x.value, ir.VectorType(element, 32 * x.width // element.width))


def _spelled_out(a: Vector, b: Vector, total: Vector, bits: int) -> Vector:
    """The numbers in a word are signed if the word is."""
    for above in range(0, 32, bits):
        first, second = (((x << above) >> 32 - bits).cast("int32") for x in (a, b))
        total += first * second
    return total
