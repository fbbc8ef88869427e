"""Checks that a graph keeps the rules of the IR."""

from dslc.ir.graph import Graph, Node
from dslc.ir.primitives.call import Call, Result
from dslc.ir.primitives.custom import CustomGradient
from dslc.ir.primitives.leaves import Input
from dslc.ir.primitives.repeat import Carried, Final
from dslc.ir.types import IRError, require


def verify(graph: Graph) -> None:
    """Raises IRError, naming the first node at fault."""
    for node in graph.nodes:
        try:
            _verify_node(node, graph)
        except IRError as error:
            raise IRError(f"{node}: {error}") from None
    for name, node in graph.outputs.items():
        require(not isinstance(node.op, Call), f"the output {name!r} is a call, and no tensor")
        before = graph.inputs.get(name, node)
        require(node.type == before.type, f"{name!r} changes from {before.type} to {node.type}")


def _verify_node(node: Node, graph: Graph) -> None:
    inferred = node.op.infer(*(operand.type for operand in node.operands))
    require(inferred == node.type, f"its operands make it {inferred}")
    calls = [operand.op for operand in node.operands if isinstance(operand.op, Call)]
    match node.op:
        case Result(name):
            require(len(calls) == 1 and name in calls[0].body.outputs, f"no call gives {name!r}")
            require(calls[0].result_type(name) == node.type, "its call gives another type")
            return
        case Input(name):
            require(graph.inputs[name].type == node.type, f"{name!r} has two types")
        case Carried(sweep, name):
            ends = [x.type for x in graph.nodes if x.op == Final(sweep, name)]
            require(set(ends) == {node.type}, f"no Final gives {name!r} its next value")
        case Call(body) | CustomGradient(body):
            verify(body)
    require(not calls, "it uses a call without choosing a result")
