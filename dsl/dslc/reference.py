"""The `reference` backend: each program runs in the NumPy interpreter, with no pass applied."""

from collections.abc import Callable
from functools import cache

import numpy as np

from dslc.ir import Graph
from dslc.ir.interpreter import evaluate
from dslc.ir.primitives.indexing import only_gathered
from dslc_runtime.engine import Array, KernelTime
from dslc_runtime.errors import DslcError
from dslc_runtime.state import HostState


class ReferenceEngine(HostState):
    def __init__(self, build: Callable[[str], Graph]) -> None:
        super().__init__()
        self._graph = cache(build)

    def prepare(self, *programs: str) -> None:
        for graph in map(self._graph, programs):
            for name, node in graph.inputs.items():
                self.claim(name, node.shape, node.dtype, only_gathered(graph, node))

    def run(self, program: str, times: int = 1) -> dict[str, Array]:
        self.prepare(program)
        graph = self._graph(program)
        outputs: dict[str, Array] = {}
        for _ in range(times):
            outputs = {name: np.array(x) for name, x in evaluate(graph, self.arrays).items()}
            for name in outputs.keys() & graph.inputs.keys():
                self.arrays[name] = outputs.pop(name)
        return outputs

    def profile(self, program: str) -> list[KernelTime]:
        raise DslcError("the reference backend has no kernels to profile; use --backend cpu")
