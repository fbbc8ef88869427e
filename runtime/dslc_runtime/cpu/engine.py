"""The `cpu` backend: records each program once, and replays the record."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import groupby
from typing import Any

import numpy as np

from dslc_runtime.cluster import Cluster
from dslc_runtime.cpu.cache import code_cache
from dslc_runtime.cpu.kernel import Launch, recorder
from dslc_runtime.cpu.launcher import Table
from dslc_runtime.cpu.replay import replay
from dslc_runtime.cpu.settings import is_checked
from dslc_runtime.engine import Array, KernelTime, kernel_times
from dslc_runtime.plan import Shape
from dslc_runtime.program import Program
from dslc_runtime.state import HostState, aligned_zeros, dtype_named

PROFILE_SECONDS = 0.3

HostCall = Callable[[], None]


@dataclass
class HostMemory:
    """A program's buffers. Pass one to a program's function to run it a kernel at a time."""

    host: HostState
    arena: Array
    program: Program
    outputs: dict[str, Array] = field(default_factory=dict)
    state_names: set[str] = field(default_factory=set)
    record: list[Launch | HostCall] | None = None

    def state(self, name: str, dtype: str, shape: Shape, any_rows: bool = False) -> Array:
        self.state_names.add(name)
        return self.host.claim(name, shape, dtype_named(dtype), any_rows)

    def output(self, name: str, dtype: str, shape: Shape) -> Array:
        return self.outputs.setdefault(name, aligned_zeros(shape, dtype_named(dtype)))

    def constant(self, name: str) -> Array:
        return np.require(self.program.constants[name], requirements=["C", "A"])

    def temporary(self, offset: int, dtype: str, shape: Shape) -> Array:
        size = math.prod(shape) * dtype_named(dtype).itemsize
        return self.arena[offset : offset + size].view(dtype).reshape(shape)

    def on_host(self, function: Callable[..., None], *arguments: Any) -> None:
        if self.record is None:
            function(*arguments)
        else:
            self.record.append(partial(function, *arguments))


@dataclass
class _Recording:
    """It does not refer to its engine, which is therefore freed as soon as it is dropped."""

    outputs: dict[str, Array]
    state_names: set[str]
    stretches: list[Table | HostCall]


class CpuEngine(HostState):
    def __init__(self, load: Callable[[str], Program], threads: int | None = None) -> None:
        super().__init__()
        self.threads = threads or Cluster().threads()
        self._program = cache(load)
        self._arena = aligned_zeros((0,), np.uint8)  # for all programs: one runs at a time
        self._recordings: dict[str, _Recording] = {}
        self._recorded_generation = 0

    def memory(self, name: str) -> HostMemory:
        program = self._program(name)
        self._reserve(program.arena_bytes)
        return HostMemory(self, self._arena, program)

    def _reserve(self, arena_bytes: int) -> None:
        if arena_bytes > self._arena.size:
            self._arena = aligned_zeros((arena_bytes,), np.uint8)
            self.generation += 1

    def prepare(self, *programs: str) -> None:
        for name in programs:
            self._reserve(self._program(name).arena_bytes)
        if self._recorded_generation != self.generation:
            self._recordings.clear()
            self._recorded_generation = self.generation
        memories = {name: self._record(name) for name in programs if name not in self._recordings}
        kernels = {
            x.kernel: None
            for m in memories.values()
            for x in m.record or ()
            if isinstance(x, Launch)
        }
        code_cache().load([*kernels, replay], self.threads)
        for name, memory in memories.items():
            stretches: list[Table | HostCall] = []
            for is_native, steps in groupby(memory.record or (), lambda x: isinstance(x, Launch)):
                some: list[Any] = list(steps)
                stretches += [Table(some, self.threads)] if is_native else some
            self._recordings[name] = _Recording(memory.outputs, memory.state_names, stretches)

    def _record(self, name: str) -> HostMemory:
        memory = self.memory(name)
        memory.record = []
        token = recorder.set(memory.record.append)
        try:
            memory.program.launch(memory)
        finally:
            recorder.reset(token)
        return memory

    def _recording(self, program: str) -> _Recording:
        if self._recorded_generation != self.generation or program not in self._recordings:
            self.prepare(program)
        return self._recordings[program]

    def run(self, program: str, times: int = 1) -> dict[str, Array]:
        recording = self._recording(program)
        if is_checked():
            self._arena.fill(0xFF)  # NaN in every float type
        match recording.stretches:
            case [Table() as table]:
                table.run(times)
            case stretches:
                for _ in range(times):
                    for stretch in stretches:
                        stretch.run() if isinstance(stretch, Table) else stretch()
        return {name: np.array(values) for name, values in recording.outputs.items()}

    def profile(self, program: str) -> list[KernelTime]:
        recording = self._recording(program)
        native = [x for x in recording.stretches if isinstance(x, Table)]
        tables = [Table(table.launches, self.threads, timed=True) for table in native]
        used = recording.state_names - self.bound
        saved = {name: self.read(name) for name in used}
        rounds, deadline = 0, time.perf_counter() + PROFILE_SECONDS
        while rounds < 3 or time.perf_counter() < deadline:
            rounds += 1
            for table in tables:
                table.run()
            for name, values in saved.items():
                self.write(name, values)
        return kernel_times(
            timed for x in tables for timed in zip(x.launches, x.seconds / rounds, strict=True)
        )
