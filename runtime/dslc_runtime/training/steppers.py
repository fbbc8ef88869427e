"""Taking steps. Most are wholly inside a compiled program; `searching` has the other kind."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from dslc_runtime import names
from dslc_runtime.cluster import Cluster
from dslc_runtime.engine import Array, Call, Engine
from dslc_runtime.plan import Phase
from dslc_runtime.storage.tensor_writing import Tensors


class Stepper(Protocol):
    """Either kind keeps the step count and the sum of the losses in the engine's state."""

    def program(self, rows: int) -> Call: ...

    def take(self, rows: int, steps: int) -> float:
        """Take steps on batches of this size, from the cursor on. Returns the last one's loss."""

    def state(self) -> Tensors: ...

    def restore(self, state: Mapping[str, Array]) -> None:
        """Go on from what `state()` gave. What is not there starts afresh."""


class CompiledStepper:
    def __init__(self, engine: Engine, cluster: Cluster, index: int, phase: Phase) -> None:
        self._engine, self._cluster = engine, cluster
        self._index, self._moments = index, phase.moments

    def program(self, rows: int) -> Call:
        return names.step_program("step", self._index, rows, self._cluster.rank, self._cluster.size)

    def take(self, rows: int, steps: int) -> float:
        return float(self._engine.run(self.program(rows), steps)[names.LOSS])

    def state(self) -> Tensors:
        return {name: self._engine.view(name) for name in self._moments}

    def restore(self, state: Mapping[str, Array]) -> None:
        for name, tensor in self._moments.items():
            zeros = np.broadcast_to(np.zeros((), tensor.dtype), tensor.shape)
            self._engine.write(name, state.get(name, zeros))
