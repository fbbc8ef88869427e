"""An ONNX model with its sizes fixed, as the rest of the compiler sees any network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx

from dslc.ir import Graph, Node, ops
from dslc.nn.network import Forward, LayerSummary, Mode, Parameter, Port, placeholders
from dslc.onnx.importer import Importer
from dslc.onnx.operation import operations
from dslc.onnx.tensors import node_of
from dslc_runtime.engine import Array
from dslc_runtime.plan import IndexLimit


@dataclass(frozen=True)
class OnnxNetwork:
    """A layer is a tensor that depends on an input. Weights are constants, for passes to fold."""

    name: str
    graph: onnx.GraphProto
    opset: int
    inputs: Sequence[Port]
    constants: Mapping[str, Array]
    rows: int  # a size of batch that the model is known to take

    @property
    def parameters(self) -> Sequence[Parameter]:
        return ()

    @property
    def outputs(self) -> list[str]:
        return [output.name for output in self.graph.output]

    @cached_property
    def index_limits(self) -> list[IndexLimit]:
        return self.index_limits_on(placeholders(self.inputs, self.rows))

    def index_limits_on(self, inputs: Mapping[str, Node]) -> list[IndexLimit]:
        """A limit is symbolic if the axis that is indexed is."""
        return self._translate(inputs)[1]

    def forward(
        self,
        inputs: Mapping[str, Node],
        mode: Mode,
        raw: Mapping[str, Node] | None = None,
        wanted: Sequence[str] | None = None,
    ) -> Forward:
        """It builds all layers, and only to predict."""
        values, index_limits = self._translate(inputs)
        varying = set(inputs.values())
        for node in Graph(values).nodes:
            if varying.intersection(node.operands):
                varying.add(node)
        outputs = {name: values[name] for name in self.outputs}
        layers = {name: x for name, x in values.items() if x in varying or name in outputs}
        return Forward(outputs, layers, index_limits=index_limits)

    def summary(self, rows: int) -> list[LayerSummary]:
        layers = self.forward(placeholders(self.inputs, rows), Mode()).values
        weights_behind = {
            name: {name} for name, x in self.constants.items() if x.ndim and x.dtype != np.int64
        }
        summaries = []
        for operation in operations(self.graph, self.opset):
            sources = tuple(name for name in operation.reads if name in layers)
            weights = {w for name in operation.reads for w in weights_behind.get(name, ())}
            count = sum(self.constants[name].size for name in weights)
            for name in operation.proto.output:
                if name in layers:
                    shape = layers[name].shape
                    summaries.append(LayerSummary(name, operation.kind, sources, shape, count))
                    count = 0
                else:
                    weights_behind[name] = weights
        return summaries

    def _translate(self, inputs: Mapping[str, Node]) -> tuple[dict[str, Node], list[IndexLimit]]:
        importer = Importer(self.opset, inputs)
        scope = {name: node_of(values) for name, values in self.constants.items()}
        scope |= {name: x if x.size != 0 else ops.full_like(x, 0) for name, x in inputs.items()}
        importer.translate(self.graph, scope)
        return scope, importer.index_limits
