"""Gather and its adjoint, scatter. Nothing checks their indices: the builder keeps them inside."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dslc.ir import ops
from dslc.ir.graph import Graph, Node, Primitive
from dslc.ir.primitives.elementwise import FUNCTIONS
from dslc.ir.primitives.reduce import REDUCERS
from dslc.ir.types import IRError, TensorType, require
from dslc_runtime.engine import Array


def _gathered_type(x: TensorType, indices: Sequence[TensorType]) -> TensorType:
    require(0 < len(indices) <= len(x.shape), f"{x} cannot take {len(indices)} indices")
    require(all(index.dtype.kind in "iu" for index in indices), "indices must be integers")
    require(len({index.shape for index in indices}) == 1, "indices must have one shape")
    return TensorType(indices[0].shape + x.shape[len(indices) :], x.dtype)


def _checked(indices: Sequence[Array]) -> tuple[Array, ...]:
    """NumPy would count a negative index from the end, where a kernel reads outside its buffer."""
    if any((index < 0).any() for index in indices):
        raise IndexError("a gather or scatter has a negative index")
    return tuple(indices)


@dataclass(frozen=True)
class Gather(Primitive):
    """`x[i, j, …]`, with an array of indices for each of the leading axes of `x`."""

    def infer(self, *operands: TensorType) -> TensorType:
        return _gathered_type(operands[0], operands[1:])

    def evaluate(self, *operands: Array) -> Any:
        return operands[0][_checked(operands[1:])]

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        x, *indices = node.operands
        return [scatter(ops.full_like(x, 0), indices, cotangent), *[None] * len(indices)]


@dataclass(frozen=True)
class Scatter(Primitive):
    """`base`, with each of `updates` combined into `base[i, j, …]`, one after another."""

    function: str  # a reducer, or "set"

    def infer(self, *operands: TensorType) -> TensorType:
        base, updates, *indices = operands
        require(self.function in ("set", *REDUCERS), f"a scatter cannot {self.function}")
        expected = _gathered_type(base, indices)
        require(updates == expected, f"a scatter's updates are {updates}, and not {expected}")
        return base

    def evaluate(self, *operands: Array) -> Array:
        base, updates, *indices = operands
        result = np.array(base)
        if self.function == "set":
            result[_checked(indices)] = updates
        else:
            ufunc: Any = FUNCTIONS[self.function].numpy
            ufunc.at(result, _checked(indices), updates)
        return result

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        _, updates, *indices = node.operands
        if self.function not in ("add", "set"):
            raise IRError(f"a scatter with {self.function} has no gradient")
        erased = scatter(cotangent, indices, ops.full_like(updates, 0), "set")
        of_base = cotangent if self.function == "add" else erased
        return [of_base, gather(cotangent, indices), *[None] * len(indices)]


def _broadcast(indices: Node | Sequence[Node]) -> list[Node]:
    listed = [indices] if isinstance(indices, Node) else indices
    shape = ops.broadcast_shapes(*(index.shape for index in listed))
    return [ops.broadcast_to(index, shape) for index in listed]


def gather(x: Node, indices: Node | Sequence[Node]) -> Node:
    return Gather()(x, *_broadcast(indices))


def scatter(
    base: Node, indices: Node | Sequence[Node], updates: Node, function: str = "add"
) -> Node:
    """When `base` is state and the result is its next value, only the updates are written."""
    return Scatter(function)(base, updates, *_broadcast(indices))


def only_gathered(graph: Graph, x: Node) -> bool:
    """Whether the graph's work is the same however many rows `x` has."""
    gathers = (isinstance(u.op, Gather) and x not in u.operands[1:] for u in graph.users[x])
    return all(gathers) and x not in graph.outputs.values()
