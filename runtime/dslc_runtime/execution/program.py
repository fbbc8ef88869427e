"""What a generated `model.py` is made of, on any target."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from dslc_runtime import names
from dslc_runtime.engine import Array, Call, dtype_named
from dslc_runtime.errors import DslcError
from dslc_runtime.execution.arena import assign_offsets
from dslc_runtime.plan import Shape
from dslc_runtime.storage.files import read_tensors


class Memory(Protocol):
    """Gives a program its buffers, which are arrays of the target's kind."""

    def state(self, name: str, dtype: str, shape: Shape, any_rows: bool = False) -> Any:
        """An array that all programs share, and that outlives a run."""

    def output(self, name: str, dtype: str, shape: Shape) -> Any:
        """An array that the run returns."""

    def constant(self, name: str) -> Any:
        """One of the arrays that came with the program."""

    def temporary(self, dtype: str, shape: Shape, live: tuple[int, int]) -> Any:
        """Part of the arena, from one launch to another. They are counted as they are written."""

    def on_host(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call Python between two launches, with buffers as NumPy arrays."""


def _outside_a_program(launch: Any) -> None:
    raise TypeError(f"{launch.kernel.name} can only be called by a program that an engine runs")


# A kernel hands its launch to this, which records it or runs it.
recorder: ContextVar[Callable[[Any], None]] = ContextVar("recorder", default=_outside_a_program)


@dataclass(frozen=True)
class Program:
    """`launch` is plain Python that calls kernels on buffers, as `kernel(*buffers, layers=…)`."""

    launch: Callable[[Memory], None]
    constants: Mapping[str, Array]

    def record(self, memory: Memory, take: Callable[[Any], None]) -> None:
        token = recorder.set(take)
        try:
            self.launch(memory)
        finally:
            recorder.reset(token)

    @cached_property
    def arena(self) -> tuple[list[int], int]:
        """The offset of each temporary in turn, and the bytes that they need."""
        survey = _Survey(self.constants)
        self.record(survey, lambda launch: None)
        return assign_offsets(survey.temporaries)


@dataclass
class _Survey:
    """Notes the temporaries that a program asks for. Its buffers have no memory behind them."""

    constants: Mapping[str, Array]
    temporaries: list[tuple[int, tuple[int, int]]] = field(default_factory=list)

    def state(self, name: str, dtype: str, shape: Shape, any_rows: bool = False) -> Array:
        return self.output(name, dtype, shape)

    def output(self, name: str, dtype: str, shape: Shape) -> Array:
        return np.ndarray(shape, dtype_named(dtype), bytes(8), strides=(0,) * len(shape))

    def constant(self, name: str) -> Array:
        return self.constants[name]

    def temporary(self, dtype: str, shape: Shape, live: tuple[int, int]) -> Array:
        buffer = self.output("", dtype, shape)
        self.temporaries.append((buffer.nbytes, live))
        return buffer

    def on_host(self, function: Callable[..., None], *arguments: Any) -> None:
        pass


class NotCompiled(DslcError):
    """No program covers the sizes of a call."""


def loader(
    programs: Mapping[str, Sequence[Any]], constants: Mapping[str, Array]
) -> Callable[[Call], Program]:
    """Looks calls up in a `PROGRAMS` table, which lists functions, some with a condition."""

    def load(call: Call) -> Program:
        for entry in programs.get(call.name, ()):
            function, condition = entry if isinstance(entry, tuple) else (entry, lambda: True)
            if _with_sizes(condition, call)():
                return Program(_with_sizes(function, call), constants)
        way_out = (
            "with --ranks for this job" if names.TOTAL_ROWS in dict(call.sizes) else "for this data"
        )
        raise NotCompiled(
            f"this project has no program for {call}: its backend or a layer limits the sizes, "
            f"so emit it again {way_out}"
        )

    return load


def _with_sizes(function: Callable[..., Any], call: Call) -> Callable[..., Any]:
    parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
    return partial(function, **{size: value for size, value in call.sizes if size in parameters})


def read_constants(path: Path) -> Mapping[str, Array]:
    return read_tensors(path, "emit the project again") if path.exists() else {}
