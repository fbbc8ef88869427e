"""An LLVM vector with Python's operators, so that routines read as arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from dslc_runtime.engine import dtype_named

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
HALVES = ("float16", "bfloat16")
_FLOATS = {"float32": ir.FloatType(), "float64": ir.DoubleType()}


def bits_of(dtype: str) -> int:
    return 8 if dtype == "bool" else int(dtype.lstrip("bfloatuin"))


def element_type(dtype: str) -> Any:
    """A 16-bit float is held as its bits."""
    return I1 if dtype == "bool" else _FLOATS.get(dtype) or ir.IntType(bits_of(dtype))


def vector_type(element: Any, width: int) -> Any:
    """One lane is a plain scalar: LLVM's optimiser has faults on vectors of one."""
    return element if width == 1 else ir.VectorType(element, width)


def type_suffix(kind: Any) -> str:
    """How LLVM spells a type in the name of an intrinsic."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{type_suffix(kind.element)}"
    return str(kind.intrinsic_name)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Calls an LLVM intrinsic or a function of the C library."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


@dataclass(frozen=True, eq=False)
class Vector:
    builder: Any
    dtype: str
    value: Any

    @staticmethod
    def of(builder: Any, dtype: str, numbers: Sequence[float]) -> Vector:
        kind = element_type(dtype)
        if dtype in HALVES:
            numbers = np.array(numbers, dtype_named(dtype)).view(np.uint16).tolist()
        convert = float if dtype in _FLOATS else int
        items = [ir.Constant(kind, convert(number)) for number in numbers]
        value = items[0] if len(items) == 1 else ir.VectorType(kind, len(items))(items)
        return Vector(builder, dtype, value)

    @staticmethod
    def from_lanes(builder: Any, dtype: str, scalars: Sequence[Any], width: int) -> Vector:
        """With zeros after the scalars."""
        if width == 1:
            return Vector(builder, dtype, scalars[0])
        value = Vector.of(builder, dtype, [0] * width).value
        for lane, scalar in enumerate(scalars):
            value = builder.insert_element(value, scalar, I32(lane))
        return Vector(builder, dtype, value)

    @property
    def width(self) -> int:
        return int(getattr(self.value.type, "count", 1))

    @property
    def is_float(self) -> bool:
        return self.dtype in _FLOATS

    @property
    def is_signed(self) -> bool:
        return self.dtype.startswith("int")

    def _with(self, value: Any, dtype: str | None = None) -> Vector:
        return Vector(self.builder, dtype or self.dtype, value)

    def like(self, other: Vector | float) -> Vector:
        if isinstance(other, Vector):
            return other
        return Vector.of(self.builder, self.dtype, [other] * self.width)

    def lane(self, index: int) -> Any:
        return (
            self.value if self.width == 1 else self.builder.extract_element(self.value, I32(index))
        )

    def shuffle(self, lanes: Sequence[int], other: Vector | None = None) -> Vector:
        """These lanes, of this vector followed by `other`."""
        if len(lanes) == 1:
            return self._with(self.lane(lanes[0]))
        mask = Vector.of(self.builder, "int32", lanes).value
        return self._with(self.builder.shuffle_vector(self.value, (other or self).value, mask))

    def spread(self, width: int) -> Vector:
        if self.width == width:
            return self
        return Vector.from_lanes(self.builder, self.dtype, [self.value], width).shuffle([0] * width)

    def widen(self, width: int) -> Vector:
        """With zeros in the new lanes."""
        if width == self.width:
            return self
        if self.width == 1:
            return Vector.from_lanes(self.builder, self.dtype, [self.value], width)
        return self.shuffle([min(lane, self.width) for lane in range(width)], self.like(0))

    def intrinsic(self, name: str, *others: Vector | float) -> Vector:
        values = [self.value, *(self.like(other).value for other in others)]
        kind = self.value.type
        return self._with(call(self.builder, f"llvm.{name}.{type_suffix(kind)}", kind, *values))

    def fma(self, factor: Vector | float, addend: Vector | float) -> Vector:
        return self.intrinsic("fmuladd", factor, addend)

    def reinterpret(self, dtype: str) -> Vector:
        kind = vector_type(element_type(dtype), self.width)
        return self._with(self.builder.bitcast(self.value, kind), dtype)

    def cast(self, dtype: str) -> Vector:
        if dtype == self.dtype:
            return self
        assert self.dtype not in HALVES and dtype not in HALVES, "that is for `halves.cast`"
        if dtype == "bool":
            return self.differs(0)
        kind = vector_type(element_type(dtype), self.width)
        return self._with(self._conversion(dtype)(self.value, kind), dtype)

    def _conversion(self, dtype: str) -> Any:
        builder = self.builder
        grows = self.dtype == "bool" or bits_of(dtype) > bits_of(self.dtype)
        if self.is_float and dtype in _FLOATS:
            return builder.fpext if grows else builder.fptrunc
        if self.is_float:  # through a wide integer, which wraps as NumPy's does
            convert = builder.fptoui if dtype == "uint64" else builder.fptosi
            wide = vector_type(I64 if bits_of(dtype) > 32 or dtype == "uint32" else I32, self.width)
            return lambda value, kind: _resize(builder, convert(value, wide), kind)
        if dtype in _FLOATS:
            return builder.sitofp if self.is_signed else builder.uitofp
        if grows:
            return builder.sext if self.is_signed else builder.zext
        return lambda value, kind: _resize(builder, value, kind)

    def choose(self, if_true: Vector, if_false: Vector | float) -> Vector:
        chosen = self.builder.select(self.value, if_true.value, if_true.like(if_false).value)
        return if_true._with(chosen)

    def _operate(self, instruction: str, other: Vector | float) -> Vector:
        return self._with(getattr(self.builder, instruction)(self.value, self.like(other).value))

    def _compare(self, operator: str, other: Vector | float) -> Vector:
        builder = self.builder
        compare = builder.icmp_signed if self.is_signed else builder.icmp_unsigned
        if self.is_float:
            compare = builder.fcmp_unordered if operator == "!=" else builder.fcmp_ordered
        return self._with(compare(operator, self.value, self.like(other).value), "bool")

    def __add__(self, other: Vector | float) -> Vector:
        return self._operate("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self._operate("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Vector | float) -> Vector:
        return self._operate("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Vector | float) -> Vector:
        if self.is_float:
            return self._operate("fdiv", other)
        # Dividing by 0 traps, and so does dividing the least integer by -1.
        divisor = self.like(other)
        negates = divisor.equals(-1) if self.is_signed else divisor.differs(divisor)
        safe = (divisor.equals(0) | negates).choose(self.like(1), divisor)
        quotient = self._operate("sdiv" if self.is_signed else "udiv", safe)
        return divisor.differs(0).choose(negates.choose(-self, quotient), 0)

    def __neg__(self) -> Vector:
        return self._with(self.builder.fneg(self.value)) if self.is_float else self.like(0) - self

    def __invert__(self) -> Vector:
        return self ^ 1

    def __and__(self, other: Vector | int) -> Vector:
        return self._operate("and_", other)

    def __or__(self, other: Vector | int) -> Vector:
        return self._operate("or_", other)

    def __xor__(self, other: Vector | int) -> Vector:
        return self._operate("xor", other)

    def __lshift__(self, other: int) -> Vector:
        return self._operate("shl", other)

    def __rshift__(self, other: int) -> Vector:
        return self._operate("ashr" if self.is_signed else "lshr", other)

    def __lt__(self, other: Vector | float) -> Vector:
        return self._compare("<", other)

    def __le__(self, other: Vector | float) -> Vector:
        return self._compare("<=", other)

    def __gt__(self, other: Vector | float) -> Vector:
        return self._compare(">", other)

    def __ge__(self, other: Vector | float) -> Vector:
        return self._compare(">=", other)

    def equals(self, other: Vector | float) -> Vector:
        return self._compare("==", other)

    def differs(self, other: Vector | float) -> Vector:
        return self._compare("!=", other)


def _resize(builder: Any, value: Any, kind: Any) -> Any:
    return value if value.type == kind else builder.trunc(value, kind)
