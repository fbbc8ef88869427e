"""dslc as an `onnx.backend`: pass this module, or its `Backend`, wherever ONNX takes one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from dslc import pipeline
from dslc.ir import Graph
from dslc.nn.network import Mode, placeholders
from dslc.onnx import OnnxModel, OnnxNetwork
from dslc.onnx.operators.registry import NEWEST_OPSET
from dslc_runtime import names
from dslc_runtime.data.split import Entry, Split
from dslc_runtime.engine import Array, Engine
from dslc_runtime.errors import DslcError
from dslc_runtime.feeding import check_indices

PROGRAM = "predict"


@dataclass(frozen=True)
class _Compiled:
    network: OnnxNetwork
    engine: Engine


class BackendRep(base.BackendRep):
    """Compiles once for each set of shapes, and of values that decide shapes."""

    def __init__(self, model: OnnxModel, backend: str, threads: int | None) -> None:
        self._model, self._backend, self._threads = model, backend, threads
        self._compiled: dict[object, _Compiled] = {}
        self._results = base.namedtupledict("Outputs", model.outputs)

    def run(self, inputs: Any, **unused: Any) -> tuple[Any, ...]:
        """`inputs` are arrays in the model's order, or by name."""
        arrays = self._checked(inputs)
        compiled = self._compiled_for(arrays)
        entries = {name: Entry(values, values.dtype) for name, values in arrays.items()}
        check_indices(Split(entries, np.arange(1)), compiled.network.index_limits)
        for port in compiled.network.inputs:
            compiled.engine.write(port.name, arrays[port.name])
        outputs = compiled.engine.run(PROGRAM)
        return self._results(*(outputs[names.output(name)] for name in self._model.outputs))

    def _checked(self, inputs: Any) -> dict[str, Array]:
        ports = self._model.inputs
        expected = [port.name for port in ports]
        if not isinstance(inputs, Mapping):
            listed = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            inputs = dict(zip(expected, listed, strict=False)) if len(listed) <= len(ports) else {}
        if set(inputs) != set(expected):
            raise DslcError(f"the model takes exactly these inputs: {', '.join(expected)}")
        arrays = {name: np.asarray(inputs[name]) for name in expected}
        for port in ports:
            if (dtype := arrays[port.name].dtype) != port.dtype:
                raise DslcError(f"the input {port.name!r} is {dtype}, and must be {port.dtype}")
        return arrays

    def _compiled_for(self, arrays: Mapping[str, Array]) -> _Compiled:
        sizes = self._model.sizes_of(arrays)
        key = (*sizes.values(), *(arrays[name].tobytes() for name in self._model.static_inputs))
        if key not in self._compiled:
            network = self._model.bind(sizes, arrays)
            outputs = network.forward(placeholders(network.inputs, network.rows), Mode()).outputs
            graph = Graph({names.output(name): x for name, x in outputs.items()})
            engine = pipeline.make_engine(lambda _: graph, self._backend, self._threads)
            self._compiled[key] = _Compiled(network, engine)
        return self._compiled[key]


class Backend(base.Backend):
    """The keywords `backend` and `threads` mean what the command's options do."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise DslcError(f"there is no device {device!r}; use CPU, or pass backend='cuda'")
        opened = OnnxModel.from_proto(model, model.graph.name)
        return BackendRep(opened, options.get("backend", "cpu"), options.get("threads"))

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            cls.prepare(model, device, **options)
        except DslcError:
            return False
        return True

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Array],
        device: str = "CPU",
        outputs_info: Any = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        helper = onnx.helper
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", options.get("opset_version", NEWEST_OPSET))
        graph = helper.make_graph([node], node.op_type, declared, outputs)
        model = helper.make_model(graph, opset_imports=[opset])
        return cls.run_model(model, arrays, device, **options)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU"


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
