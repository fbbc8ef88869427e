"""Scaled dot-product attention as a primitive, so that a target need not store its scores.

It lies here, and not in `ir`, because it expands to a softmax and its gradient is derived.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dslc.autodiff import backpropagate
from dslc.ir import Node, TensorType, ops, part_scope
from dslc.ir.composites import Composite
from dslc.ir.graph import postorder
from dslc.ir.origin import current_origin, origin_scope
from dslc.ir.types import BOOL, INT32, require
from dslc.nn.activations import softmax

TENSORS = ("queries", "keys", "values")
STATISTICS = ("peak", "total")  # of each query's softmax: the greatest score, and the denominator
SAVED = ("cotangent", *STATISTICS, "delta")  # delta is `sum(cotangent * output)`, for each query


@dataclass(frozen=True)
class Attending(Composite):
    """Its operands are `TENSORS`, and then those of these `terms` that it lists:

    last    int32, not negative: a query sees no key after this one
    real    bool: a query sees only these keys, and gives zeros if it sees none
    bias    is added to each score
    factor  scales each weight after the softmax, as dropout does

    `axes` has a letter for each axis of the queries, with "q" for time and "d" for features. Keys
    and values have "k" for time, and lack the `shared` axes.
    """

    axes: str
    shared: str
    scale: float
    terms: tuple[str, ...]
    gives: str

    @property
    def names(self) -> tuple[str, ...]:
        """Of its operands."""
        return *TENSORS, *self.terms

    @property
    def batch(self) -> str:
        return self.axes.replace("q", "").replace("d", "")

    def axes_of(self, name: str) -> str:
        """Of an operand or a result."""
        if name in ("keys", "values"):
            return "".join(c for c in self.axes.replace("q", "k") if c not in self.shared)
        if name in ("queries", "output", "cotangent"):
            return self.axes
        return self.batch + ("qk" if name in ("real", "bias", "factor") else "q")

    def infer(self, *operands: TensorType) -> TensorType:
        given = dict(zip(self.names, operands, strict=True))
        sizes = dict(zip(self.axes_of("keys"), given["keys"].shape, strict=True))
        sizes |= zip(self.axes, given["queries"].shape, strict=True)
        mixed = sizes | {"d": given["values"].shape[self.axes_of("values").index("d")]}

        def type_of(name: str) -> TensorType:
            own = sizes if name in ("queries", "keys") else mixed
            dtype = {"last": INT32, "real": BOOL}.get(name, operands[0].dtype)
            return TensorType(tuple(own[c] for c in self.axes_of(name)), dtype)

        for name, x in given.items():
            require(x == type_of(name), f"attention's {name} is {x}, and not {type_of(name)}")
        return type_of(self.gives)


@dataclass(frozen=True)
class Attention(Attending):
    """It `gives` the "output", or one of the `STATISTICS`."""

    def expand(self, *operands: Node) -> Node:
        given = dict(zip(self.names, operands, strict=True))
        keys, pairs = self.axes_of("keys"), self.batch + "qk"
        with part_scope("scores"):
            scores = ops.einsum(f"{self.axes},{keys}->{pairs}", *operands[:2]) * self.scale
        if "bias" in given:
            scores += given["bias"]
        visible = given.get("real")
        if "last" in given:
            earlier = ops.iota(scores.shape[-1]) <= given["last"][..., None]
            visible = earlier & visible if visible else earlier
        if visible:
            scores = ops.where(visible, scores, float(np.finfo(scores.dtype).min))
        with part_scope("softmax"):
            peak = ops.amax(scores, -1)
            weights = (
                ops.exp(scores - peak[..., None]) if self.gives == "total" else softmax(scores)
            )
        if visible and "real" in given:
            weights = ops.where(visible, weights, 0)
        if self.gives in STATISTICS:
            return peak if self.gives == "peak" else ops.sum(weights, -1)
        if "factor" in given:
            weights *= given["factor"]
        with part_scope("attended"):
            return ops.einsum(f"{pairs},{keys}->{self.axes}", weights, given["values"])

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        require(self.gives == "output", "only attention's own gradient reads its statistics")
        statistics = (replace(self, gives=name)(*node.operands) for name in STATISTICS)
        delta = ops.einsum(f"{self.axes}->{self.batch}q", cotangent * node)
        operands = *node.operands, cotangent, *statistics, delta
        gradient = AttentionGradient(**vars(self))
        return [
            replace(gradient, gives=name)(*operands) if x.dtype.kind == "f" else None
            for name, x in zip(self.names, node.operands, strict=True)
        ]


@dataclass(frozen=True)
class AttentionGradient(Attending):
    """The cotangent of the operand that it `gives`. What is `SAVED` follows the other operands.

    The expansion reads only the cotangent of those; the rest spare a kernel a pass over the keys.
    """

    @property
    def names(self) -> tuple[str, ...]:
        return *TENSORS, *self.terms, *SAVED

    def expand(self, *operands: Node) -> Node:
        def forward(*arguments: Node) -> Node:
            with origin_scope(replace(current_origin(), stage="forward")):
                return replace(Attention(**vars(self)), gives="output").expand(*arguments)

        count = self.names.index("cotangent")
        return _pull_back(forward, operands[:count], operands[count])[self.names.index(self.gives)]

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        count = self.names.index("cotangent") + 1
        unread = [None] * (len(node.operands) - count)
        return [*_pull_back(self.expand, node.operands[:count], cotangent), *unread]


def _pull_back(
    function: Callable[..., Node], operands: Sequence[Node], cotangent: Node
) -> list[Node]:
    """The cotangent of each operand alone, even where one of them depends on another."""
    given = [*operands, cotangent]
    *xs, seed = stand_ins = [ops.input(f"x{n}", x.shape, x.dtype) for n, x in enumerate(given)]
    found = backpropagate([(function(*xs), seed)], [x for x in xs if x.dtype.kind == "f"])
    bound = dict(zip(stand_ins, given, strict=True))
    for node in postorder(found, known=bound):
        bound[node] = node.with_operands(bound[x] for x in node.operands)
    floats = map(bound.__getitem__, found)
    return [next(floats) if x.dtype.kind == "f" else ops.full_like(x, 0) for x in xs]
