"""`--summary`: what each layer holds and costs."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

from dslc.driver.inference import Inference
from dslc.driver.memory import planned_bytes, spelled
from dslc.ir import Graph, Node
from dslc.ir.composites import expand_composites
from dslc.ir.primitives.contract import Contract, Convolve
from dslc.ir.primitives.elementwise import Elementwise
from dslc.ir.primitives.fourier import Fourier
from dslc.ir.primitives.indexing import Scatter
from dslc.ir.primitives.reduce import Reduce
from dslc.ir.primitives.scan import Scan
from dslc.nn.network import LayerSummary, Mode, placeholders
from dslc_runtime.console import table


@dataclass(frozen=True)
class Summary:
    layers: list[LayerSummary]
    operations: Counter[str]  # of each layer's forward pass, on one batch
    memory_bytes: int
    purpose: str  # of that memory

    @property
    def parameters(self) -> int:
        return sum(layer.parameters for layer in self.layers)

    def fields(self) -> dict[str, Any]:
        return {
            "layers": [{**vars(x), "operations": self.operations[x.name]} for x in self.layers],
            "parameters": self.parameters,
            "operations": self.operations.total(),
            "memory_bytes": self.memory_bytes,
        }

    def lines(self) -> list[str]:
        rows = [
            (
                x.name,
                x.kind,
                str(list(x.shape)),
                f"{x.parameters:,}",
                f"{self.operations[x.name]:,}",
            )
            for x in self.layers
        ]
        total = ("total", "", "", f"{self.parameters:,}", f"{self.operations.total():,}")
        lines = table(("layer", "kind", "shape", "parameters", "operations"), [*rows, total], 3)
        return [*lines, f"memory plan: {spelled(self.memory_bytes)} to {self.purpose}"]


def summarise(model: Inference, rows: int, step: Graph | None = None) -> Summary:
    network = model.network
    forward = network.forward(placeholders(network.inputs, rows), Mode())
    operations: Counter[str] = Counter()
    for node in expand_composites(Graph(forward.values)).nodes:
        operations[node.layer] += _operations(node)
    return Summary(
        layers=network.summary(rows),
        operations=operations,
        memory_bytes=planned_bytes(step or model.graph(model.call(rows), fixed=True)),
        purpose="train" if step else "predict",
    )


def _operations(node: Node) -> int:
    """Arithmetic on floats. A multiply-add counts as two, and any other function as one."""
    match node.op:
        case Contract(left=left, result=result):
            sizes = zip(left, node.operands[0].shape, strict=True)
            return 2 * node.size * math.prod(size for letter, size in sizes if letter not in result)
        case Convolve() as convolution:
            return 2 * convolution.multiplications(node)
        case Scan(body=body, length=length):
            return length * sum(map(_operations, body.nodes))
        case Fourier():
            return round(2.5 * node.size * math.log2(node.shape[-2]))
        case Reduce():
            return node.operands[0].size
        case Scatter():
            return node.operands[1].size
        case Elementwise() if node.dtype.kind == "f":
            return node.size
    return 0
