"""C's names for scalars and vectors, and its literals."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from dslc.ir.types import DType, Scalar
from dslc_runtime.engine import dtype_named

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_ABBREVIATIONS = {
    **{"float64": "f64", "float32": "f32", "float16": "f16", "bfloat16": "bf16", "bool": "bool"},
    **{name: name[0] + name.partition("int")[2] for name in _INTEGERS},
}
_DTYPES = {short: name for name, short in _ABBREVIATIONS.items()}
_HALVES = ("float16", "bfloat16")

ELEMENT_PATTERN = "|".join(_DTYPES)
TYPE_PATTERN = rf"(?:{ELEMENT_PATTERN})(?:x\d+)?"


def c_type(dtype: DType) -> str:
    """Of an element in memory. A 16-bit float is held as its bits."""
    named = {"float32": "float", "float64": "double", "bool": "uint8_t"}
    return "uint16_t" if dtype.name in _HALVES else named.get(dtype.name, f"{dtype.name}_t")


@dataclass(frozen=True)
class Type:
    """As text, it is what the names of its routines end with: `f32`, `f32x8`."""

    dtype: DType
    width: int = 1

    @staticmethod
    def named(name: str) -> Type:
        element, _, width = name.partition("x")
        return Type(dtype_named(_DTYPES[element]), int(width or 1))

    def __str__(self) -> str:
        return _ABBREVIATIONS[self.dtype.name] + f"x{self.width}" * self.is_vector

    @property
    def is_vector(self) -> bool:
        return self.width > 1

    @property
    def kind(self) -> str:
        kinds = {"f": "float", "b": "bool", "i": "integer", "u": "integer"}
        return "half" if self.dtype.name in _HALVES else kinds[self.dtype.kind]

    @property
    def lane(self) -> str:
        """A vector of bools has -1 or 0 in each lane, as comparisons give."""
        if self.kind == "bool":
            return "int32_t" if self.is_vector else "bool"
        return c_type(self.dtype)

    @property
    def declaration(self) -> str:
        return str(self) if self.is_vector else self.lane

    @property
    def lane_bytes(self) -> int:
        return 4 if self.kind == "bool" else self.dtype.itemsize

    def of(self, dtype: str) -> Type:
        return replace(self, dtype=dtype_named(dtype))

    @property
    def scalar(self) -> Type:
        return replace(self, width=1)


def literal(number: Scalar, dtype: DType) -> str:
    with np.errstate(over="ignore"):
        exact = np.array(number).astype(dtype)
    match Type(dtype).kind:
        case "bool":
            return "true" if exact else "false"
        case "half":
            return f"0x{exact.view(np.uint16):04X}"
        case "integer" if dtype.kind == "i" and exact == np.iinfo(dtype).min:
            return f"{dtype.name.upper()}_MIN"
        case "integer":
            return f"{exact}" + "u" * (dtype.kind == "u" and dtype.itemsize >= 4)
    if math.isfinite(exact):
        return str(exact[()]) + "f" * (dtype == "float32")
    return "NAN" if math.isnan(exact) else "-" * bool(exact < 0) + "INFINITY"
