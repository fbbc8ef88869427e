"""A program: the launches of one run, in order, and the memory that they use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from dslc.ir.origin import Origin
from dslc.ir.primitives.collective import Collective
from dslc.kernels.kernel import Kernel
from dslc.passes.memory_planning import Place


@dataclass(frozen=True)
class Argument:
    """A place or, inside loops, a slice of it.

    Each of `slices` is (a loop's depth, its length): cut the memory into that many equal parts, and
    take the one that the loop is at. Depth 0 is the outermost Loop.
    """

    place: Place
    slices: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    arguments: tuple[Argument, ...]  # one for each of the kernel's buffers
    layers: tuple[str, ...]
    origin: Origin  # of the work that names it


@dataclass(frozen=True)
class Loop:
    """A scan. Its steps run `length` times, with the counter falling if `reverse`."""

    length: int
    reverse: bool
    steps: tuple[Instruction, ...]
    origin: Origin


@dataclass(frozen=True)
class Communicate:
    op: Collective
    source: Argument
    result: Argument


class CompoundKernel(Protocol):
    """Hashable, and free of names, as a Kernel is."""

    @property
    def kind(self) -> str:
        """A word for its name."""

    def source(self, name: str, buffers: Sequence[str]) -> str:
        """A decorated function of these buffers."""


@dataclass(frozen=True)
class Compound:
    """Launches that a target has made into one kernel."""

    kernel: CompoundKernel
    arguments: tuple[Argument, ...]
    layers: tuple[str, ...]
    origin: Origin


Instruction = Launch | Loop | Communicate | Compound


@dataclass(frozen=True)
class Program:
    steps: tuple[Instruction, ...]
    arena_bytes: int
    any_rows: frozenset[str]  # the inputs that are only gathered from
    outputs: tuple[Place, ...] = ()  # no step touches an empty one

    @property
    def launches(self) -> list[Launch]:
        return [step for step in flatten(self.steps) if isinstance(step, Launch)]


def flatten(steps: Sequence[Instruction]) -> Iterator[Launch | Communicate | Compound]:
    for step in steps:
        if isinstance(step, Loop):
            yield from flatten(step.steps)
        else:
            yield step


def places_in(steps: Sequence[Instruction]) -> Iterator[Place]:
    """Once for each use."""
    for step in flatten(steps):
        used = (step.source, step.result) if isinstance(step, Communicate) else step.arguments
        yield from (argument.place for argument in used)
