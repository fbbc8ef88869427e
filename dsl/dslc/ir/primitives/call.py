"""Primitives that run a body graph and have several results."""

from dataclasses import dataclass
from typing import Any

from dslc.ir import ops
from dslc.ir.affine import Affine
from dslc.ir.graph import Graph, Node, Primitive
from dslc.ir.types import BOOL, Shape, TensorType, require
from dslc_runtime.engine import Array

NO_TENSOR = TensorType((0,), BOOL)


@dataclass(frozen=True)
class Call(Primitive):
    """Only Result nodes use a call. `names` says which input of the body each operand feeds."""

    body: Graph
    names: tuple[str, ...]

    def seen_by_body(self, name: str, operand: TensorType) -> TensorType:
        return operand

    def result_type(self, name: str) -> TensorType:
        return self.body.outputs[name].type

    def infer(self, *operands: TensorType) -> TensorType:
        given = {n: self.seen_by_body(n, x) for n, x in zip(self.names, operands, strict=True)}
        for name, node in self.body.inputs.items():
            require(given.get(name) == node.type, f"no operand fits the body's input {name!r}")
        return NO_TENSOR


@dataclass(frozen=True)
class Fused(Call):
    """A piece of a graph that becomes one kernel: a nest of loops of these `sizes`.

    Reductions run over the `inner` loops. `indices` says, for each output of the body, which of
    its elements the loops are at.
    """

    sizes: Shape
    inner: tuple[int, ...]
    indices: tuple[tuple[Affine, ...], ...]

    def evaluate(self, *operands: Array) -> dict[str, Array]:
        return ops.evaluate(self.body, dict(zip(self.names, operands, strict=True)))


@dataclass(frozen=True)
class Result(Primitive):
    """One result of a call."""

    name: str
    type: TensorType

    def infer(self, *operands: TensorType) -> TensorType:
        require(operands == (NO_TENSOR,), "a result's operand must be a call")
        return self.type

    def evaluate(self, *operands: Any) -> Any:
        return operands[0][self.name]


def result(call: Node, name: str) -> Node:
    assert isinstance(call.op, Call)
    return Result(name, call.op.result_type(name))(call)
