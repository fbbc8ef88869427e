"""Recurrent layers."""

from collections.abc import Callable
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from dslc.ir import Node, ops
from dslc.layers.base import Manual, Masked, expect_axes
from dslc.layers.initializers import fan_in_uniform
from dslc.layers.scope import Scope
from dslc.nn.recurrent import Cell, gru, lstm
from dslc.options import OptionError, Probability, Size

SHAPES = (
    "`[batch, time, in]` → `[batch, time, directions*hidden_size]`, or without `time` for `last`"
)
PARAMETERS = "`weight_ih_l0`, `weight_hh_l0`, `bias_ih_l0`, `bias_hh_l0`, …; backwards, `…_reverse`"


class Recurrent(Masked):
    run: ClassVar[Callable[..., tuple[Node, list[Node]]]]
    gates: ClassVar[int]
    states: ClassVar[int]

    hidden_size: Size
    num_layers: int = Field(1, ge=1, le=64)
    bidirectional: bool = False
    bias: bool = True
    dropout: Probability = Field(0.0, description="Between the stacked layers.")
    output: Literal["sequence", "last"] = Field(
        "sequence", description="The top layer's h at every step, or its final h."
    )

    @model_validator(mode="after")
    def _has_layers_to_drop_between(self) -> Self:
        if self.dropout and self.num_layers == 1:
            raise OptionError("has no effect on one layer; add a dropout layer instead", "dropout")
        return self

    def build(self, scope: Scope, x: Node) -> Node:
        expect_axes(x, "batch", "time", "features")
        hidden = scope.size(self.hidden_size, "hidden_size")
        initial = [ops.full([x.shape[0], hidden], 0, x.dtype)] * self.states
        real = self.real_positions(scope, x.shape[:2])
        if real is not None:
            x, real = ops.where(real[..., None], x, 0), ops.swapaxes(real, 0, 1)
        for level in range(self.num_layers):
            steps = ops.swapaxes(scope.dropout(x, self.dropout, "dropout") if level else x, 0, 1)
            sequences, finals = [], []
            for suffix in ("", "_reverse")[: 1 + self.bidirectional]:
                cell = self._cell(scope, f"l{level}{suffix}", x.shape[-1], hidden)
                sequence, last = type(self).run(steps, cell, initial, bool(suffix), real)
                sequences.append(ops.swapaxes(sequence, 0, 1))
                finals.append(last[0])
            x = ops.concat(sequences, -1)
        return x if self.output == "sequence" else ops.concat(finals, -1)

    def _cell(self, scope: Scope, suffix: str, width: int, hidden: int) -> Cell:
        rows, start = self.gates * hidden, fan_in_uniform(hidden)
        return Cell(
            scope.weight(f"weight_ih_{suffix}", [rows, width], start),
            scope.weight(f"weight_hh_{suffix}", [rows, hidden], start),
            scope.bias(f"bias_ih_{suffix}", [rows], start) if self.bias else None,
            scope.bias(f"bias_hh_{suffix}", [rows], start) if self.bias else None,
        )


class Lstm(Recurrent):
    """`c = f*c + i*g` and `h = o*tanh(c)`, from zeros. The gates i, f, g and o, in that order,
    come from x and the previous h. Padding is stepped over, and gives zeros.
    """

    manual = Manual(SHAPES, PARAMETERS, torch="nn.LSTM", onnx="LSTM", paddle="nn.LSTM")
    run, gates, states = lstm, 4, 2

    kind: Literal["lstm"]


class Gru(Recurrent):
    """`h = (1 - z)*n + z*h` with `n = tanh(W x + r*(U h))`, from zeros. The gates r, z and n are in
    that order. Padding is stepped over, and gives zeros.
    """

    manual = Manual(SHAPES, PARAMETERS, torch="nn.GRU", onnx="GRU", paddle="nn.GRU")
    run, gates, states = gru, 3, 1

    kind: Literal["gru"]
