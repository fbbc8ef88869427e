"""The nodes of an ONNX graph, as they are added."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper

from dslc.ir import Shape, ops
from dslc.ir.types import FLOAT32, DType
from dslc_runtime.engine import Array

# ONNX Runtime has no float64 kernel for these.
_FLOAT32_ONLY = {"Conv", "AveragePool", "Erf", "Tan", "Asin", "Acos", "Atan"}
_FLOAT32_ONLY |= {"Sinh", "Cosh", "Asinh", "Acosh", "Atanh"}


@dataclass(frozen=True)
class Value:
    name: str
    shape: Shape
    dtype: DType
    reshaped: Value | None = None  # what it is a mere reshape of


@dataclass(frozen=True)
class Step:
    """A node of the ONNX graph."""

    kind: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str | None = None  # by default, its first output's

    @property
    def reads(self) -> list[str]:
        body = self.attributes.get("body")
        return (
            [*self.inputs, *(name for step in body.steps for name in step.reads)]
            if body
            else [*self.inputs]
        )


@dataclass(frozen=True)
class Body:
    """A scan's graph. Its inputs and outputs are each a name, a dtype and a number of axes."""

    inputs: Sequence[tuple[str, DType, int]]
    steps: Sequence[Step]
    outputs: Sequence[tuple[str, DType, int]]


class StepWriter:
    def __init__(self, weights: Collection[str], reserved: Collection[str]) -> None:
        self.prelude: list[Step] = []  # comes before the steps
        self.steps: list[Step] = []
        self.constants: dict[str, Array] = {}
        self.layer = ""  # starts the names of new values
        self._weights, self._reserved = weights, {*weights, *reserved}
        self._numbers = count()

    def fresh_name(self, hint: str) -> str:
        names = (f"{self.layer}/{hint}_{number}" for number in self._numbers)
        return next(name for name in names if name not in self._reserved)

    def stores(self, x: Value) -> bool:
        """Whether this is an initializer."""
        return x.name in self.constants or x.name in self._weights

    def constant(self, values: ArrayLike, dtype: DTypeLike = np.int64) -> Value:
        name, array = self.fresh_name("constant"), np.asarray(values, dtype)
        self.constants[name] = array
        return Value(name, array.shape, array.dtype)

    def add(
        self,
        kind: str,
        *inputs: Value,
        shape: Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
        name: str | None = None,
        **attributes: Any,
    ) -> Value:
        """By default the result has the first input's shape and dtype."""
        first = inputs[0]
        if kind in _FLOAT32_ONLY and first.dtype == np.float64:
            narrow = (self.cast(x, FLOAT32) for x in inputs)
            return self.cast(self.add(kind, *narrow, shape=shape, **attributes), first.dtype)
        result = self.fresh_name(kind)
        self.steps.append(Step(kind, [x.name for x in inputs], [result], attributes, name))
        sizes = first.shape if shape is None else tuple(shape)
        return Value(result, sizes, first.dtype if dtype is None else np.dtype(dtype))

    def combine(self, kind: str, *inputs: Value, dtype: DTypeLike | None = None) -> Value:
        """An operator whose inputs broadcast."""
        shape = ops.broadcast_shapes(*(x.shape for x in inputs))
        return self.add(kind, *inputs, shape=shape, dtype=dtype)

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return x if x.dtype == dtype else self.add("Cast", x, dtype=dtype, to=to)

    @contextmanager
    def nested(self) -> Iterator[list[Step]]:
        """The steps added inside go to a list of their own. Constants stay in the outer graph."""
        outer, self.steps = self.steps, []
        yield self.steps
        self.steps = outer

    @contextmanager
    def at_the_start(self) -> Iterator[None]:
        """The steps added inside go to the prelude, whose values all others can see."""
        outer, self.steps, self.layer = (self.steps, self.layer), self.prelude, "sizes"
        yield
        self.steps, self.layer = outer


def live_steps(steps: Sequence[Step], outputs: Collection[str]) -> list[Step]:
    needed, live = set(outputs), []
    for step in reversed(steps):
        if needed.intersection(step.outputs):
            live.append(step)
            needed.update(step.reads)
    return live[::-1]
