"""Recurrent layers on `[time, batch, features]`, with gates in PyTorch's order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dslc.ir import Node, ops
from dslc.nn.linear import linear


@dataclass(frozen=True)
class Cell:
    """The parameters of one direction of one layer. Weights are `[gates * hidden, in]`."""

    input_weight: Node
    hidden_weight: Node
    input_bias: Node | None = None
    hidden_bias: Node | None = None


def lstm(
    x: Node, cell: Cell, initial: Sequence[Node], reverse: bool = False, real: Node | None = None
) -> tuple[Node, list[Node]]:
    """Every h, and the last (h, c). Steps where `real`, `[time, batch]`, is false are skipped."""

    def advance(state: list[Node], projected: Node) -> list[Node]:
        h, c = state
        enter, forget, candidate, leave = ops.split(projected + linear(h, cell.hidden_weight), 4, 1)
        c = ops.sigmoid(forget) * c + ops.sigmoid(enter) * ops.tanh(candidate)
        return [ops.sigmoid(leave) * ops.tanh(c), c]

    biases = [bias for bias in (cell.input_bias, cell.hidden_bias) if bias is not None]
    bias = sum(biases[1:], biases[0]) if biases else None
    return recur(advance, initial, linear(x, cell.input_weight, bias), reverse, real)


def gru(
    x: Node, cell: Cell, initial: Sequence[Node], reverse: bool = False, real: Node | None = None
) -> tuple[Node, list[Node]]:
    """As `lstm`, with h as the only state."""

    def advance(state: list[Node], projected: Node) -> list[Node]:
        (h,) = state
        x_reset, x_update, x_new = ops.split(projected, 3, 1)
        h_reset, h_update, h_new = ops.split(linear(h, cell.hidden_weight, cell.hidden_bias), 3, 1)
        new = ops.tanh(x_new + ops.sigmoid(x_reset + h_reset) * h_new)
        return [new + ops.sigmoid(x_update + h_update) * (h - new)]

    return recur(advance, initial, linear(x, cell.input_weight, cell.input_bias), reverse, real)


def recur(
    advance: Callable[[list[Node], Node], list[Node]],
    initial: Sequence[Node],
    sequence: Node,
    reverse: bool = False,
    real: Node | None = None,
) -> tuple[Node, list[Node]]:
    """The first part of the state at each step, and the whole of the last state.

    A step that is not real leaves the state as it was, and gives zeros.
    """

    def step(state: list[Node], slices: list[Node]) -> tuple[list[Node], list[Node]]:
        following = advance(state, slices[0])
        if real is None:
            return following, following[:1]
        moves = slices[1][:, None]
        held = [ops.where(moves, new, old) for new, old in zip(following, state, strict=True)]
        return held, [ops.where(moves, following[0], 0)]

    sequences = [sequence] if real is None else [sequence, real]
    last, (outputs,) = ops.scan(step, initial, sequences, reverse)
    return outputs, last
