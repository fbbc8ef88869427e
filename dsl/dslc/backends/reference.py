"""The `reference` backend: programs run in the NumPy interpreter, with no pass and no symbol."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from dslc.backends.base import Backend
from dslc.ir import Graph
from dslc.ir.interpreter import evaluate
from dslc.ir.primitives.indexing import only_gathered
from dslc.ir.repeats import unroll
from dslc.sizes import specialize
from dslc_runtime.engine import KEPT_RECORDINGS, Array, Call, KernelTime, as_call
from dslc_runtime.errors import DslcError
from dslc_runtime.execution.state import HostState


class ReferenceBackend(Backend):
    name = "reference"

    def engine(self, build: Callable[[str], Graph], tf32: bool = False) -> "ReferenceEngine":
        return ReferenceEngine(build)


class ReferenceEngine(HostState):
    takes_sizes = True

    def __init__(self, build: Callable[[str], Graph]) -> None:
        super().__init__()
        self._graph = lru_cache(KEPT_RECORDINGS)(
            lambda call: unroll(
                specialize(lambda: build(call.name), dict(call.sizes), fixed=True).value
            )
        )

    def prepare(self, *programs: Call | str) -> None:
        for graph in map(self._graph, map(as_call, programs)):
            for name, node in graph.inputs.items():
                self.claim(name, node.shape, node.dtype, only_gathered(graph, node))

    def run(self, program: Call | str, times: int = 1) -> dict[str, Array]:
        self.prepare(program)
        graph = self._graph(as_call(program))
        outputs: dict[str, Array] = {}
        for _ in range(times):
            outputs = {name: np.array(x) for name, x in evaluate(graph, self.arrays).items()}
            for name in outputs.keys() & graph.inputs.keys():
                self.arrays[name] = outputs.pop(name)
        return outputs

    def profile(self, program: Call | str) -> list[KernelTime]:
        raise DslcError("the reference backend has no kernels to profile; use --backend cpu")
