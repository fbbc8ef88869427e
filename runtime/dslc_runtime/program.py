"""What a generated `model.py` is made of, on any target."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from dslc_runtime.engine import Array
from dslc_runtime.files import read_tensors
from dslc_runtime.plan import Shape


class Memory(Protocol):
    """Gives a program its buffers, which are arrays of the target's kind."""

    def state(self, name: str, dtype: str, shape: Shape, any_rows: bool = False) -> Any:
        """An array that all programs share, and that outlives a run."""

    def output(self, name: str, dtype: str, shape: Shape) -> Any:
        """An array that the run returns."""

    def constant(self, name: str) -> Any:
        """One of the arrays that came with the program."""

    def temporary(self, offset: int, dtype: str, shape: Shape) -> Any:
        """Part of the arena. Temporaries that are never live together may overlap."""

    def on_host(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call Python between two launches, with buffers as NumPy arrays."""


@dataclass(frozen=True)
class Program:
    """`launch` is plain Python that calls kernels on buffers, as `kernel(*buffers, layers=…)`."""

    launch: Callable[[Memory], None]
    arena_bytes: int
    constants: Mapping[str, Array]


def read_constants(path: Path) -> Mapping[str, Array]:
    return read_tensors(path, "emit the project again") if path.exists() else {}
