"""One node of an ONNX graph, with the operator that gives it meaning."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import onnx

from dslc.onnx.operators.registry import Operator, find_operator

STANDARD_DOMAINS = ("", "ai.onnx")


@dataclass(frozen=True)
class Operation:
    proto: onnx.NodeProto
    opset: int

    def __str__(self) -> str:
        return f"node {self.proto.name or next(iter(self.proto.output), '')!r} ({self.kind})"

    @property
    def kind(self) -> str:
        domain = self.proto.domain
        return (
            self.proto.op_type if domain in STANDARD_DOMAINS else f"{domain}.{self.proto.op_type}"
        )

    @property
    def supported(self) -> bool:
        known = find_operator(self.kind, self.opset) is not None
        return known and onnx.defs.has(self.kind, self.opset)

    @cached_property
    def operator(self) -> Operator:
        found = find_operator(self.kind, self.opset)
        assert found is not None
        return found

    @cached_property
    def schema(self) -> onnx.defs.OpSchema:
        return onnx.defs.get_schema(self.kind, self.opset)

    @cached_property
    def static_inputs(self) -> dict[int, str]:
        """The places of the inputs that decide a shape, and the keyword that takes each."""
        formal = enumerate(self.schema.inputs)
        return {place: x.name for place, x in formal if x.name in self.operator.keywords}

    @property
    def subgraphs(self) -> list[onnx.GraphProto]:
        return [a.g for a in self.proto.attribute if a.type == onnx.AttributeProto.GRAPH]

    @property
    def reads(self) -> list[str]:
        """The names of its inputs, and all that its subgraphs take from around them."""
        names = list(self.proto.input)
        for graph in self.subgraphs:
            inner = operations(graph, self.opset)
            own = {x.name for x in graph.input} | {x.name for x in graph.initializer}
            own.update(name for operation in inner for name in operation.proto.output)
            used = [name for x in inner for name in x.reads] + [x.name for x in graph.output]
            names += [name for name in used if name not in own]
        return [name for name in dict.fromkeys(names) if name]


def operations(graph: onnx.GraphProto, opset: int) -> list[Operation]:
    """Those that the graph's outputs need, in order."""
    needed = {output.name for output in graph.output}
    live = []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            live.append(Operation(node, opset))
            needed.update(live[-1].reads)
    return live[::-1]


def nested_operations(graph: onnx.GraphProto, opset: int) -> Iterator[Operation]:
    for operation in operations(graph, opset):
        yield operation
        for subgraph in operation.subgraphs:
            yield from nested_operations(subgraph, opset)


def shape_deciding(graph: onnx.GraphProto, opset: int) -> set[str]:
    """The names whose values, and not only their shapes, decide some shape."""
    deciding: set[str] = set()
    for operation in reversed(operations(graph, opset)):
        inputs = enumerate(operation.proto.input)
        deciding.update(name for place, name in inputs if place in operation.static_inputs)
        for subgraph in operation.subgraphs:
            deciding |= shape_deciding(subgraph, opset)
        if deciding.intersection(operation.proto.output):
            places = {"Shape": 0, "Size": 0, "CastLike": 1}.get(operation.kind)
            deciding.update(operation.reads[:places])
        deciding.discard("")
    return deciding
