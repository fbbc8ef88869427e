"""Whole ONNX models, from graphs of the IR."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
from onnx import helper

from dslc.ir import Graph, Node
from dslc.ir.composites import expand_composites
from dslc.ir.types import DType
from dslc.onnx.export.draft import Draft
from dslc.onnx.export.primitives import export_nodes
from dslc.onnx.export.steps import Body, Step, Value, live_steps
from dslc.onnx.files import CONSTANT
from dslc.sizes import Symbolic
from dslc.sizes.guards import Guard
from dslc_runtime import VERSION
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

OPSET, IR_VERSION = 18, 8  # the first with every kind of scatter, and the format of its release
MOST_BYTES = 2_000_000_000  # Protocol Buffers stop at 2 GiB

_Sizes = Sequence[int | str | None]


@dataclass(frozen=True)
class OpenSize:
    name: str  # in the file
    input: str
    axis: int


@dataclass(frozen=True)
class Export:
    """What goes into the file, beside the graph."""

    name: str
    inputs: Mapping[str, Node]  # in order; the graph's other inputs are weights
    weights: Mapping[str, Array]  # all are stored, so that the file can serve as `--weights`
    metadata: Mapping[str, str] = field(default_factory=dict)
    sizes: Mapping[str, OpenSize] = field(default_factory=dict)  # by the names of their symbols
    guards: Mapping[str, Guard] = field(default_factory=dict)  # by what the file says if one fails

    def declared(self, name: str, x: Node) -> onnx.ValueInfoProto:
        """A size that is computed from open ones has no name."""
        names = {symbol: size.name for symbol, size in self.sizes.items()}
        sizes = [names.get(str(n)) if isinstance(n, Symbolic) else n for n in x.shape]
        return _declared(name, x.dtype, sizes)


def export_graph(export: Export, graph: Graph) -> onnx.ModelProto:
    """A model for all values of the graph's symbols. It fails where a guard does not hold."""
    graph = expand_composites(graph)
    values = {
        name: Value(name, x.shape, x.dtype)
        for name, x in (graph.inputs | dict(export.inputs)).items()
    }
    carriers = {symbol: (values[size.input], size.axis) for symbol, size in export.sizes.items()}
    draft = Draft(export.weights, [*values, *graph.outputs], carriers)
    if export.guards and (first := next((n for n in export.inputs if n in graph.inputs), None)):
        values[first] = draft.sizes.guarded(values[first], export.guards)
    for name, value in export_nodes(draft, graph, values).items():
        if name != value.name:
            draft.steps.append(Step("Identity", [value.name], [name]))
    return _model(export, draft, graph)


def _model(export: Export, draft: Draft, graph: Graph) -> onnx.ModelProto:
    steps = live_steps(draft.prelude + draft.steps, graph.outputs)
    read = {name for step in steps for name in step.reads}
    tensors = {**export.weights, **{n: x for n, x in draft.constants.items() if n in read}}
    if (size := sum(x.nbytes for x in tensors.values())) > MOST_BYTES:
        raise DslcError(f"the weights take {size / 1e9:.1f} GB, and an ONNX file holds 2 at most")
    used = read | graph.inputs.keys()
    proto = helper.make_graph(
        [_node(step) for step in steps],
        export.name,
        [export.declared(name, x) for name, x in export.inputs.items() if name in used],
        [export.declared(name, x) for name, x in graph.outputs.items()],
    )
    model = helper.make_model(
        proto,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="dslc",
        producer_version=VERSION,
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in tensors.items())
    for tensor in model.graph.initializer[len(export.weights) :]:
        tensor.doc_string = CONSTANT
    helper.set_model_props(model, dict(export.metadata))
    return model


def _node(step: Step) -> onnx.NodeProto:
    name = step.outputs[0]
    attributes: dict[str, Any] = {
        key: _subgraph(value, name) if isinstance(value, Body) else value
        for key, value in step.attributes.items()
    }
    return helper.make_node(step.kind, step.inputs, step.outputs, step.name or name, **attributes)


def _subgraph(body: Body, name: str) -> onnx.GraphProto:
    inputs, outputs = (
        [_declared(value, dtype, [None] * rank) for value, dtype, rank in signature]
        for signature in (body.inputs, body.outputs)
    )
    return helper.make_graph([_node(step) for step in body.steps], name, inputs, outputs)


def _declared(name: str, dtype: DType, sizes: _Sizes) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), sizes)
