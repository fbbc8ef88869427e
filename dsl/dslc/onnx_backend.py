"""dslc as an `onnx.backend`: pass this module, or its `Backend`, wherever ONNX takes one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from dslc.backends import get_backend
from dslc.ir import Graph, Node, ops
from dslc.nn.network import Mode
from dslc.onnx import OnnxModel
from dslc.onnx.operators.registry import NEWEST_OPSET
from dslc.sizes import Variants, named, value_of
from dslc_runtime import names
from dslc_runtime.data.feeding import check_indices
from dslc_runtime.data.split import Entry, Split
from dslc_runtime.engine import Array, Call
from dslc_runtime.errors import DslcError

PROGRAM = "predict"


class _Program:
    """A model's program for all sizes but those that are 0, and for some static inputs' values."""

    def __init__(
        self, model: OnnxModel, arrays: Mapping[str, Array], backend: str, threads: int | None
    ) -> None:
        self._model, self._typical = model, model.sizes_of(arrays)
        self._network = model.bind(self._typical, arrays)
        self._symbols = {name: f"size{n}" for n, name in enumerate(model.size_names)}
        self._limits = Variants(lambda: self._network.index_limits_on(self._inputs()))
        self._engine = get_backend(backend, threads).engine(self._graph)

    def _inputs(self) -> dict[str, Node]:
        sizes = {name: n and named(self._symbols[name], n) for name, n in self._typical.items()}
        return {
            x.name: ops.input(
                x.name, [sizes[n] if isinstance(n, str) else n for n in x.shape], x.dtype
            )
            for x in self._model.inputs
            if x.name not in self._model.static_inputs
        }

    def _graph(self, _: str) -> Graph:
        outputs = self._network.forward(self._inputs(), Mode()).outputs
        return Graph({names.output(name): x for name, x in outputs.items()})

    def run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        sizes = {self._symbols[name]: n for name, n in self._model.sizes_of(arrays).items()}
        limits = self._limits.covering(sizes).value
        entries = {name: Entry(values, values.dtype) for name, values in arrays.items()}
        check_indices(
            Split(entries, np.arange(1)),
            [replace(each, limit=value_of(each.limit, sizes)) for each in limits],
        )
        for port in self._network.inputs:
            self._engine.write(port.name, arrays[port.name])
        return self._engine.run(Call(PROGRAM, tuple(sizes.items())))


class BackendRep(base.BackendRep):
    """Compiles once, and again for other values of the inputs that decide shapes."""

    def __init__(self, model: OnnxModel, backend: str, threads: int | None) -> None:
        self._model, self._backend, self._threads = model, backend, threads
        self._programs: dict[object, _Program] = {}
        self._results = base.namedtupledict("Outputs", model.outputs)

    def run(self, inputs: Any, **unused: Any) -> tuple[Any, ...]:
        """`inputs` are arrays in the model's order, or by name."""
        arrays = self._checked(inputs)
        outputs = self._program_for(arrays).run(arrays)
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

    def _program_for(self, arrays: Mapping[str, Array]) -> _Program:
        static = (arrays[name] for name in self._model.static_inputs)
        empty = (size == 0 for size in self._model.sizes_of(arrays).values())
        key = (*empty, *((x.shape, x.tobytes()) for x in static))
        if key not in self._programs:
            self._programs[key] = _Program(self._model, arrays, self._backend, self._threads)
        return self._programs[key]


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
