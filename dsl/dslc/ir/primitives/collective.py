"""Communication among the ranks of a job. Gradients are those of the sum of all ranks' losses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dslc.ir.graph import Node, Primitive
from dslc.ir.primitives.reduce import REDUCERS, reduction_gradient
from dslc.ir.primitives.repeat import Sweep
from dslc.ir.types import TensorType, require
from dslc_runtime import cluster
from dslc_runtime.engine import Array


@dataclass(frozen=True, kw_only=True)
class Collective(Primitive):
    turn: int = 0  # every rank communicates in the order of these
    sweep: Sweep | None = None  # if it is done for each copy of a block, even on equal values


@dataclass(frozen=True)
class AllReduce(Collective):
    """Combines the ranks' tensors elementwise, and gives the result to each."""

    function: str

    def infer(self, *operands: TensorType) -> TensorType:
        require(self.function in REDUCERS, f"{self.function} is no reduction")
        return operands[0]

    def evaluate(self, *operands: Array) -> Array:
        result = np.empty(operands[0].shape, operands[0].dtype)
        cluster.all_reduce(np.array(operands[0], order="C"), result, self.function)
        return result

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        total = all_reduce("add", cotangent)
        return [reduction_gradient(self.function, node.operands[0], node, total, all_reduce)]


@dataclass(frozen=True)
class AllGather(Collective):
    """Stacks the ranks' tensors along a new first axis. `rank` is this process's place in it."""

    ranks: int
    rank: int

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType((self.ranks, *operands[0].shape), operands[0].dtype)

    def evaluate(self, *operands: Array) -> Array:
        result = np.empty((self.ranks, *operands[0].shape), operands[0].dtype)
        cluster.all_gather(np.array(operands[0], order="C"), result)
        return result

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        return [all_reduce("add", cotangent)[self.rank]]


def all_reduce(function: str, x: Node, sweep: Sweep | None = None) -> Node:
    return AllReduce(function, sweep=sweep)(x)


def all_gather(x: Node, ranks: int, rank: int) -> Node:
    return AllGather(ranks, rank)(x)
