"""A scan, as ONNX's Scan."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from dslc.ir import Graph
from dslc.ir.primitives.scan import Scan
from dslc.ir.types import DType, TensorType
from dslc.onnx.export.draft import Draft
from dslc.onnx.export.steps import Body, Step, Value, live_steps

ExportNodes = Callable[[Draft, Graph, Mapping[str, Value]], dict[str, Value]]


def export_scan(
    draft: Draft,
    op: Scan,
    given: Mapping[str, Value],
    used: Sequence[str],
    export_nodes: ExportNodes,
) -> dict[str, Value]:
    """The results of the carries, and of the stacked outputs that are `used`."""
    stacked = [name for name in dict.fromkeys(used) if name not in op.carries]
    body = Graph({name: op.body.outputs[name] for name in (*op.carries, *stacked)})
    fixed = [name for name in body.inputs if name not in (*op.carries, *op.sequences)]
    # OpenVINO lets a body see nothing computed outside it, so such values are carried unchanged.
    held = [name for name in fixed if not draft.stores(given[name])]
    state = {name: given[name] for name in (*op.carries, *held)}
    sequences = {name: given[name] for name in op.sequences}
    sequences = sequences or {"time": draft.iota(op.length)}  # ONNX needs one

    inner = {n: Value(draft.fresh_name(n), x.shape, x.dtype) for n, x in state.items()}
    inner |= {n: Value(draft.fresh_name(n), x.shape[1:], x.dtype) for n, x in sequences.items()}
    with draft.nested() as steps:
        computed = inner | export_nodes(draft, body, {**given, **inner})
        ends = [draft.add("Identity", computed[name]) for name in (*state, *stacked)]
    live = live_steps(steps, [x.name for x in ends])

    attributes: dict[str, Any] = {
        "body": Body(_signature(inner.values()), live, _signature(ends)),
        "num_scan_inputs": len(sequences),
    }
    if op.reverse:
        attributes["scan_input_directions"] = [1] * len(sequences)
    if op.reverse and stacked:
        attributes["scan_output_directions"] = [1] * len(stacked)
    types: dict[str, Value | TensorType] = {
        **state,
        **{name: op.result_type(name) for name in stacked},
    }
    results = {n: Value(draft.fresh_name(n), x.shape, x.dtype) for n, x in types.items()}
    reads = [x.name for x in (*state.values(), *sequences.values())]
    draft.steps.append(Step("Scan", reads, [x.name for x in results.values()], attributes))
    return results


def _signature(values: Iterable[Value]) -> list[tuple[str, DType, int]]:
    return [(x.name, x.dtype, len(x.shape)) for x in values]
