"""Refusing a model that cannot fit in this machine, before any of it is allocated."""

import os
import resource
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dslc import pipeline
from dslc.backends import Backend
from dslc.ir import Graph, Node
from dslc_runtime.errors import DslcError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")  # "max" where there is none


def machine_bytes() -> int:
    """The memory that this process may use."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if (own := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(own)
    with suppress(OSError, ValueError):
        limits.append(int(_CONTAINER_LIMIT.read_text()))
    return min(limits)


def require_room(needed: int, what: str) -> None:
    if needed > machine_bytes():
        needed = int(needed)
        raise DslcError(
            f"{what} would take {spelled(needed)}, and this machine has {spelled(machine_bytes())} "
            "of memory; lower model.batch, or the sizes of the layers"
        )


def require_room_for(graph: Graph, what: str, beside: int = 0) -> None:
    """Planning takes time, so it is left out where the state or all nodes together decide."""
    require_room(_bytes_of(graph.inputs.values()) + beside, f"the state of {what} alone")
    if (at_most := _bytes_of(graph.nodes) + beside) > machine_bytes():
        int(at_most)  # the plan needs numbers, so a program this large is built for its sizes
        require_room(planned_bytes(graph) + beside, what)


def checked_build(
    build: pipeline.Build, backend: Backend, what: str, beside: int = 0
) -> pipeline.Build:
    """As `build`, but it refuses a program that cannot fit."""

    def checked(program: str) -> Graph:
        require_room_for(graph := build(program), what, beside)
        return graph

    return checked if backend.uses_host_memory else build


def planned_bytes(graph: Graph) -> int:
    """A program's state, such as weights and moments, and its arena."""
    return _bytes_of(graph.inputs.values()) + pipeline.compile_graph(graph).arena_bytes


def _bytes_of(nodes: Iterable[Node]) -> int:
    return sum(node.type.nbytes for node in nodes)


def spelled(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.0f} TB"
