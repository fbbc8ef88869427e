"""A repeated block, held in the graph once.

The nodes of one copy stand for those of every copy. They lie in the graph itself, and not in a
body, so that passes see the forward pass, the gradient and the update of a copy together. A node
has a value for each copy if one of its operands has. The primitives here start and end that:
`Carried` and `Final` are the two ends of a loop-carried value, as a phi node has.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dslc.ir.graph import Node, Primitive
from dslc.ir.origin import origin_scope
from dslc.ir.primitives.leaves import Input, full_like
from dslc.ir.types import IRError, TensorType, require
from dslc_runtime.engine import Array


@dataclass(frozen=True)
class Copies:
    """`count` copies of the block at `path`. The graph has the names of the `first` of them."""

    path: str
    first: int
    count: int

    def owns(self, layer: str) -> bool:
        return layer.startswith(f"{self.path}.{self.first}.")

    def around(self, name: str) -> tuple[str, str]:
        """What comes before and after the copy's number in a name."""
        before, _, after = name.partition(f"{self.path}.{self.first}.")
        return f"{before}{self.path}.", f".{after}"

    def named(self, name: str, copy: int) -> str:
        """A name of the first copy, for the one that is `copy` places on."""
        return str(self.first + copy).join(self.around(name))

    def unnumbered(self, name: str) -> str:
        return name.replace(f"{self.path}.{self.first}.", f"{self.path}.", 1)


@dataclass(frozen=True)
class Sweep:
    """One loop over the copies. Number 0 is the forward pass, and each turns back on the last."""

    copies: Copies
    number: int

    @property
    def reverse(self) -> bool:
        return self.number % 2 == 1


@dataclass(frozen=True)
class CopyInput(Input):
    """An input for each copy, such as a weight."""

    copies: Copies


class OverCopies(Primitive):
    """It has meaning only among the copies of a block."""

    def infer(self, *operands: TensorType) -> TensorType:
        return operands[0]

    def evaluate(self, *operands: Array) -> Any:
        raise IRError("a repeated block must be unrolled to be interpreted")


@dataclass(frozen=True, eq=False)
class CopyConstant(OverCopies):
    """A row of `values` for each copy."""

    copies: Copies
    values: Array

    def infer(self, *operands: TensorType) -> TensorType:
        has_rows = self.values.ndim > 1 and len(self.values) == self.copies.count
        require(has_rows, "each copy needs a row of the constant")
        return TensorType(self.values.shape[1:], self.values.dtype)


@dataclass(frozen=True)
class CopyOutput(OverCopies):
    """Makes an output of the graph one for each copy."""

    copies: Copies


@dataclass(frozen=True)
class Shared(OverCopies):
    """Its operand, given to every copy. So its gradient is the sum of theirs."""

    copies: Copies
    name: str

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        return [sum_over_copies(cotangent, Sweep(self.copies, 1), f"{self.name} gradient")]


@dataclass(frozen=True)
class Carried(OverCopies):
    """In the first copy of a sweep, its operand. After that, the previous copy's value of the
    operand of the `Final` with this name.
    """

    sweep: Sweep
    name: str
    laid_out: bool = False  # whether the order of its axes in memory has been chosen

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        return [Final(*_backward(self.sweep, self.name))(cotangent)]


@dataclass(frozen=True)
class Final(OverCopies):
    """Its operand's value in the last copy of a sweep.

    A `Carried` needs its `Final` in the graph. If nothing else may read that, it is made an output
    under its own name. Such an output is a back edge, and no result of the program.
    """

    sweep: Sweep
    name: str

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        return [Carried(*_backward(self.sweep, self.name))(cotangent)]


def _backward(sweep: Sweep, name: str) -> tuple[Sweep, str]:
    require(sweep.number == 0, "a loop over copies has no second derivative")
    return replace(sweep, number=1), f"{name} gradient"


def back_edge(carried: Node, cotangent: Node) -> tuple[str, Node]:
    """The output that passes the cotangent of a `Carried` on to the copy before."""
    assert isinstance(carried.op, Carried)
    final = Final(*_backward(carried.op.sweep, carried.op.name))
    with origin_scope(replace(carried.origin, stage="backward")):
        return final.name, final(cotangent)


def is_back_edge(name: str, output: Node) -> bool:
    return isinstance(output.op, Final) and output.op.name == name


def sum_over_copies(x: Node, sweep: Sweep, name: str) -> Node:
    return Final(sweep, name)(Carried(sweep, name)(full_like(x, 0)) + x)


def copies_of(x: Node) -> Copies | None:
    """Those that an input or an output is for."""
    return x.op.copies if isinstance(x.op, CopyInput | CopyOutput) else None


def input_like(x: Node, name: str) -> Node:
    """An input of the same type as `x`, and one for each copy if `x` is."""
    copies = copies_of(x)
    return (
        CopyInput(name, x.shape, x.dtype, copies) if copies else Input(name, x.shape, x.dtype)
    )()


def output_like(x: Node, value: Node) -> Node:
    """`value`, as an output for each copy if `x` is an input for each."""
    return CopyOutput(copies)(value) if (copies := copies_of(x)) else value
