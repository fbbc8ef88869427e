"""Tensor types, and the error for operands whose types do not fit."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np

from dslc.sizes import Size, as_size
from dslc_runtime.errors import DslcError

Shape = tuple[Size, ...]
DType = np.dtype[Any]
Scalar = bool | int | float

BOOL = np.dtype("bool")
BYTE = np.dtype("uint8")
INT32 = np.dtype("int32")
INT64 = np.dtype("int64")
FLOAT32 = np.dtype("float32")


class IRError(DslcError):
    """Operands do not fit their primitive, or a graph breaks a rule of the IR."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise IRError(message)


@dataclass(frozen=True, slots=True)
class TensorType:
    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape)) or '()'}]"


def as_shape(sizes: Iterable[SupportsIndex]) -> Shape:
    return tuple(map(as_size, sizes))


def row_major_strides(shape: Shape) -> tuple[int, ...]:
    """The distance, in elements, between neighbours along each axis."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
