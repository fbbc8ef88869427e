"""A value with a gradient rule of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dslc.ir import ops
from dslc.ir.graph import Graph, Node, Primitive
from dslc.ir.types import TensorType, require
from dslc_runtime.engine import Array


@dataclass(frozen=True)
class CustomGradient(Primitive):
    """Its first operand, unchanged. The gradient goes to the other operands, through `backward`.

    `backward` reads "cotangent", "result" and "x0", "x1", …; it gives "dx0", "dx1", ….
    """

    backward: Graph

    def infer(self, *operands: TensorType) -> TensorType:
        value, *others = operands
        allowed = {f"dx{number}": x for number, x in enumerate(others)}
        for name, gradient in self.backward.outputs.items():
            require(allowed.get(name) == gradient.type, f"the custom gradient {name} does not fit")
        return value

    def evaluate(self, *operands: Array) -> Array:
        return operands[0]

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        others = {f"x{number}": x for number, x in enumerate(node.operands[1:])}
        copies = self.backward.inline({"cotangent": cotangent, "result": node, **others})
        gradients = {name: copies[output] for name, output in self.backward.outputs.items()}
        return [None, *(gradients.get(f"d{name}") for name in others)]


def custom_gradient(
    value: Node, operands: Sequence[Node], rule: Callable[..., Sequence[Node | None]]
) -> Node:
    """`value`, whose gradient is `rule(cotangent, result, *operands)`: one for each operand.

    The rule may use no node but its arguments. To give it an intermediate value, list that among
    the operands and return None for it.
    """
    cotangent, result = (ops.input(n, value.shape, value.dtype) for n in ("cotangent", "result"))
    others = [ops.input(f"x{number}", x.shape, x.dtype) for number, x in enumerate(operands)]
    gradients = enumerate(rule(cotangent, result, *others))
    backward = Graph({f"dx{number}": g for number, g in gradients if g is not None})
    closed = set(backward.inputs.values()) <= {cotangent, result, *others}
    require(closed, "a custom gradient rule uses a node that is not among its arguments")
    return CustomGradient(backward)(value, *operands)


def detach(x: Node) -> Node:
    return CustomGradient(Graph({}))(x)
