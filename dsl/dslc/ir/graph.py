"""Nodes, the primitives that they apply, and graphs."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dslc.ir.affine import Affine
from dslc.ir.origin import Origin, current_origin
from dslc.ir.types import DType, IRError, Scalar, Shape, TensorType
from dslc.sizes import Symbol, Symbolic
from dslc_runtime.engine import Array


class Primitive:
    """An operation: how to type its result, compute it in NumPy, and differentiate it.

    Subclasses are frozen dataclasses whose fields are the operation's static attributes.
    """

    def infer(self, *operands: TensorType) -> TensorType:
        """The result's type. Raises IRError where the operands do not fit."""
        raise NotImplementedError

    def evaluate(self, *operands: Array) -> Any:
        raise NotImplementedError

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        """The cotangent of each operand of `node`, or None where it is zero."""
        raise IRError(f"{type(self).__name__} has no gradient")

    def __call__(self, *operands: Node) -> Node:
        return Node(self, operands, self.infer(*(x.type for x in operands)), current_origin())


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Node:
    """One application of a primitive. `==` is identity; `ops.equal` compares values."""

    op: Primitive
    operands: tuple[Node, ...]
    type: TensorType
    origin: Origin

    __array_ufunc__ = None  # a NumPy scalar on the left leaves the operator to us

    @property
    def layer(self) -> str:
        return self.origin.layer

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> int:
        return self.type.size

    def with_operands(self, operands: Iterable[Node]) -> Node:
        """The same operation on other operands of the same types."""
        new = tuple(operands)
        return self if new == self.operands else Node(self.op, new, self.type, self.origin)

    def __repr__(self) -> str:
        return f"<{type(self.op).__name__} {self.type} in {self.layer!r}>"

    def __getitem__(self, key: Any) -> Node:
        return ops.subscript(self, key)

    def __neg__(self) -> Node:
        return ops.apply("neg", self)

    def __invert__(self) -> Node:
        return ops.apply("logical_not", self)

    def __add__(self, other: Operand) -> Node:
        return ops.apply("add", self, other)

    def __radd__(self, other: Scalar) -> Node:
        return ops.apply("add", other, self)

    def __sub__(self, other: Operand) -> Node:
        return ops.apply("sub", self, other)

    def __rsub__(self, other: Scalar) -> Node:
        return ops.apply("sub", other, self)

    def __mul__(self, other: Operand) -> Node:
        return ops.apply("mul", self, other)

    def __rmul__(self, other: Scalar) -> Node:
        return ops.apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Node:
        return ops.apply("div", self, other)

    def __rtruediv__(self, other: Scalar) -> Node:
        return ops.apply("div", other, self)

    def __pow__(self, other: Operand) -> Node:
        return ops.power(self, other)

    def __rpow__(self, other: Scalar) -> Node:
        return ops.power(other, self)

    def __matmul__(self, other: Node) -> Node:
        return ops.matmul(self, other)

    def __and__(self, other: Operand) -> Node:
        return ops.apply("logical_and", self, other)

    def __or__(self, other: Operand) -> Node:
        return ops.apply("logical_or", self, other)

    def __lt__(self, other: Operand) -> Node:
        return ops.apply("less", self, other)

    def __le__(self, other: Operand) -> Node:
        return ops.apply("less_equal", self, other)

    def __gt__(self, other: Operand) -> Node:
        return ops.apply("less", other, self)

    def __ge__(self, other: Operand) -> Node:
        return ops.apply("less_equal", other, self)


Operand = Node | Scalar


def postorder(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """All that `roots` need, operands before users. The walk does not enter `known`."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        user, operands = stack[-1]
        for node in operands:
            if node not in seen and node not in known:
                seen.add(node)
                stack.append((node, iter(node.operands)))
                break
        else:
            stack.pop()
            if user is not None:
                order.append(user)
    return order


@dataclass(frozen=True, eq=False)
class Graph:
    """Named outputs and all that they need. An output named like an input is its next value."""

    outputs: Mapping[str, Node]

    @cached_property
    def nodes(self) -> list[Node]:
        return postorder(self.outputs.values())

    @cached_property
    def inputs(self) -> dict[str, Node]:
        return {node.op.name: node for node in self.nodes if isinstance(node.op, ops.Input)}

    @cached_property
    def symbols(self) -> set[Symbol]:
        """All that its shapes and attributes depend on."""
        return set[Symbol]().union(*(symbols_of(node.op) for node in self.nodes))

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        """The distinct nodes that take each node as an operand."""
        users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for operand in dict.fromkeys(node.operands):
                users[operand].append(node)
        return users

    def inline(self, arguments: Mapping[str, Node]) -> dict[Node, Node]:
        """A copy of each node, with `arguments` for the inputs, in the current layer."""
        copies: dict[Node, Node] = {}
        for node in self.nodes:
            if isinstance(node.op, ops.Input):
                copies[node] = arguments[node.op.name]
            else:
                copies[node] = node.op(*(copies[operand] for operand in node.operands))
        return copies


def symbols_of(attribute: object) -> set[Symbol]:
    """The symbols in a primitive, or in one of its attributes."""
    match attribute:
        case Symbolic():
            return set(attribute.symbols)
        case Graph():
            return attribute.symbols
        case Primitive():
            return symbols_of(tuple(vars(attribute).values()))
        case TensorType(shape):
            return symbols_of(shape)
        case Affine(offset, terms):
            return symbols_of((offset, terms))
        case tuple():
            return set[Symbol]().union(*map(symbols_of, attribute))
    return set()


from dslc.ir import ops  # noqa: E402  (the operators above build nodes through ops)
