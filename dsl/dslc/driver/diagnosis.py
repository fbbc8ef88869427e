"""Finding the layer in which a training step stops being finite."""

import math
from collections.abc import Callable, Collection, Mapping

from dslc.backends.reference import ReferenceEngine
from dslc.ir import Graph, Node, ops
from dslc.ir.primitives.call import Call
from dslc.ir.primitives.elementwise import Elementwise
from dslc.ir.primitives.indexing import only_gathered
from dslc.ir.primitives.leaves import Constant, Fill
from dslc.ir.primitives.view import View
from dslc.training.programs import Backward
from dslc_runtime.cluster import Cluster
from dslc_runtime.training.divergence import Fault
from dslc_runtime.training.trainer import Trainer

# The functions that give an infinity or NaN on numbers of ordinary size.
_PARTIAL = ("div", "fmod", "pow", "sqrt", "log", "log1p", "asin", "acos", "acosh", "atanh")


def find_fault(trainer: Trainer, backward_for: Callable[[int], Backward]) -> Fault | None:
    """Runs the trainer's next step in the interpreter, on the whole batch."""
    engine = ReferenceEngine(lambda _: probe)
    twin = Trainer(engine, trainer.plan, trainer.dataset, trainer.weights(), Cluster())
    twin.restore(trainer.progress, trainer.weights())
    rows, _ = next(twin.batches.runs(trainer.progress.step, trainer.progress.step + 1))
    backward = backward_for(rows)

    results = {"loss": backward.loss} | {f"@{p.name}": x for p, x in backward.gradients.items()}
    graph = Graph(results)
    splits = {x for x in graph.inputs.values() if only_gathered(graph, x)}  # seen by their rows
    nodes = [x for x in graph.nodes if x not in splits]
    floats = {f"@{n}": x for n, x in enumerate(nodes) if _holds_floats(x)}
    probe = Graph({name: ops.amax(ops.abs(x)) for name, x in floats.items()})
    peaks = {floats[name]: float(peak) for name, peak in engine.run("probe").items()}

    non_finite = _non_finite(nodes, peaks)
    node = next((x for x in results.values() if x in non_finite), None)
    if node is None:
        return None
    in_gradient = node is not backward.loss
    # Following the values back passes over those that do no harm, such as what a mask hides.
    while causes := [x for x in node.operands if x in non_finite]:
        node = max(causes, key=lambda x: math.isnan(peaks.get(x, math.nan)))
    return Fault(
        layer=node.layer or "loss",
        in_gradient=in_gradient,
        overflows=not (isinstance(node.op, Elementwise) and node.op.function in _PARTIAL),
        has_weights=not Graph({"": node}).inputs.keys().isdisjoint(trainer.plan.trained),
    )


def _holds_floats(node: Node) -> bool:
    return not isinstance(node.op, Call) and node.dtype.kind == "f" and 0 not in node.shape


def _non_finite(nodes: Collection[Node], peaks: Mapping[Node, float]) -> set[Node]:
    """Those that are not finite, other than an infinity that was written, as in a mask."""
    non_finite: set[Node] = set()
    for node in nodes:
        if isinstance(node.op, Call):
            is_non_finite = not non_finite.isdisjoint(node.operands)
        else:
            is_non_finite = not math.isfinite(peaks.get(node, 0)) and not _is_literal(node)
        if is_non_finite:
            non_finite.add(node)
    return non_finite


def _is_literal(node: Node) -> bool:
    while isinstance(node.op, View):
        (node,) = node.operands
    return isinstance(node.op, Fill | Constant)
