"""Nodes with no operands: inputs and constants."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dslc.ir.graph import Node, Primitive
from dslc.ir.types import INT32, DType, Scalar, Shape, TensorType, as_shape, require
from dslc.sizes import Size, Symbolic, as_size
from dslc_runtime.engine import Array


def _tensor_type(shape: Shape, dtype: DType) -> TensorType:
    require(all(size >= 0 for size in shape), f"the shape {list(shape)} has a negative size")
    return TensorType(shape, dtype)


@dataclass(frozen=True)
class Input(Primitive):
    name: str
    shape: Shape
    dtype: DType

    def infer(self, *operands: TensorType) -> TensorType:
        return _tensor_type(self.shape, self.dtype)


@dataclass(frozen=True)
class Fill(Primitive):
    """One number or size everywhere. It becomes a literal in the kernels that use it."""

    value: Scalar
    shape: Shape
    dtype: DType

    def infer(self, *operands: TensorType) -> TensorType:
        return _tensor_type(self.shape, self.dtype)

    def evaluate(self, *operands: Array) -> Array:
        return np.broadcast_to(np.array(self.value, self.dtype), self.shape)


@dataclass(frozen=True)
class Iota(Primitive):
    """0, 1, 2, … as int32."""

    size: Size

    def infer(self, *operands: TensorType) -> TensorType:
        return _tensor_type((self.size,), INT32)

    def evaluate(self, *operands: Array) -> Array:
        return np.arange(self.size, dtype=INT32)


@dataclass(frozen=True, eq=False)
class Constant(Primitive):
    """A fixed array. Kernels read it from memory, so its values are no part of their code."""

    values: Array

    def infer(self, *operands: TensorType) -> TensorType:
        require(not self.values.dtype.hasobject, "a constant holds only numbers")
        return TensorType(self.values.shape, self.values.dtype)

    def evaluate(self, *operands: Array) -> Array:
        return self.values


def input(name: str, shape: Sequence[int], dtype: DTypeLike) -> Node:
    return Input(name, as_shape(shape), np.dtype(dtype))()


def full(shape: Sequence[int], value: Scalar, dtype: DTypeLike) -> Node:
    if not isinstance(value, Symbolic):
        with np.errstate(over="ignore"):
            value = np.array(value).astype(dtype).item()
    return Fill(value, as_shape(shape), np.dtype(dtype))()


def full_like(x: Node, value: Scalar) -> Node:
    return full(x.shape, value, x.dtype)


def iota(size: int) -> Node:
    return Iota(as_size(size))()


def constant(values: ArrayLike, dtype: DTypeLike | None = None) -> Node:
    return Constant(np.asarray(values, dtype))()
