"""Whole ONNX models, from graphs of the IR."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import helper

from dslc.ir import Graph
from dslc.ir.types import DType
from dslc.onnx.export.draft import Body, Draft, Step, Value, live_steps
from dslc.onnx.export.free_sizes import MOST_FREE_SIZES, Trials, free_sizes
from dslc.onnx.export.primitives import export_nodes
from dslc.onnx.files import CONSTANT
from dslc_runtime import VERSION
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

OPSET, IR_VERSION = 18, 8  # the first with every kind of scatter, and the format of its release
MOST_BYTES = 2_000_000_000  # Protocol Buffers stop at 2 GiB

_Sizes = Sequence[int | str | None]


@dataclass(frozen=True)
class Export:
    """What goes into the file, beside the graph."""

    name: str
    inputs: Sequence[str]  # in order; the graph's other inputs are weights
    weights: Mapping[str, Array]  # all are stored, so that the file can serve as `--weights`
    metadata: Mapping[str, str]


def export_graph(export: Export, graph: Graph) -> onnx.ModelProto:
    """A model for just these sizes."""
    return _model(export, _draft(export, graph), graph, _shapes([graph], Trials([])))


def export_with_free_sizes(
    export: Export, build: Callable[[Mapping[str, int]], Graph], names: Sequence[str]
) -> onnx.ModelProto | None:
    """A model for any values of the named sizes, or None if more than sizes changes with them."""
    if len(names) > MOST_FREE_SIZES:
        return None
    trials = Trials(names)
    try:
        graphs = [build(point) for point in trials.points]
    except DslcError:
        return None
    shapes = _shapes(graphs, trials)
    carriers = {
        size: (Value(name, x.shape, x.dtype), axis)
        for name, x in graphs[0].inputs.items()
        for axis, size in enumerate(shapes[name])
        if isinstance(size, str)
    }
    drafts = [_draft(export, graph) for graph in graphs]
    freed = free_sizes(drafts, trials, carriers)
    return _model(export, drafts[0], graphs[0], shapes) if freed else None


def _shapes(graphs: Sequence[Graph], trials: Trials) -> dict[str, _Sizes]:
    """Of inputs and outputs. A size that changes between trials has a free size's name, or none."""
    ends = [{**graph.inputs, **graph.outputs} for graph in graphs]
    return {
        name: [
            sizes[0] if len(set(sizes)) == 1 else trials.name_of(sizes)
            for sizes in zip(*(each[name].shape for each in ends), strict=True)
        ]
        for name in ends[0]
    }


def _draft(export: Export, graph: Graph) -> Draft:
    draft = Draft(export.weights, reserved=[*graph.inputs, *graph.outputs])
    inputs = {name: Value(name, x.shape, x.dtype) for name, x in graph.inputs.items()}
    for name, value in export_nodes(draft, graph, inputs).items():
        if name != value.name:
            draft.steps.append(Step("Identity", [value.name], [name]))
    return draft


def _model(
    export: Export, draft: Draft, graph: Graph, shapes: Mapping[str, _Sizes]
) -> onnx.ModelProto:
    steps = live_steps(draft.steps, graph.outputs)
    read = {name for step in steps for name in step.reads}
    tensors = {**export.weights, **{n: x for n, x in draft.constants.items() if n in read}}
    if (size := sum(x.nbytes for x in tensors.values())) > MOST_BYTES:
        raise DslcError(f"the weights take {size / 1e9:.1f} GB, and an ONNX file holds 2 at most")
    inputs = {name: graph.inputs[name] for name in export.inputs if name in graph.inputs}
    proto = helper.make_graph(
        [_node(step) for step in steps],
        export.name,
        [_declared(name, x.dtype, shapes[name]) for name, x in inputs.items()],
        [_declared(name, x.dtype, shapes[name]) for name, x in graph.outputs.items()],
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
    return helper.make_node(step.kind, step.inputs, step.outputs, name, **attributes)


def _subgraph(body: Body, name: str) -> onnx.GraphProto:
    inputs, outputs = (
        [_declared(value, dtype, [None] * rank) for value, dtype, rank in signature]
        for signature in (body.inputs, body.outputs)
    )
    return helper.make_graph([_node(step) for step in body.steps], name, inputs, outputs)


def _declared(name: str, dtype: DType, sizes: _Sizes) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), sizes)
