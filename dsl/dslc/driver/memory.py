"""Refusing a model that cannot fit in this machine, before any of it is allocated."""

import os
from collections.abc import Iterable

from dslc import pipeline
from dslc.ir import Graph, Node
from dslc_runtime.errors import DslcError


def machine_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require_room(needed: int, what: str) -> None:
    if needed > machine_bytes():
        raise DslcError(
            f"{what} would take {spelled(needed)}, and this machine has {spelled(machine_bytes())} "
            "of memory; lower model.batch, or the sizes of the layers"
        )


def require_room_for(graph: Graph, what: str) -> None:
    """Planning takes time, so it is left out where even a buffer for every node would fit."""
    if _bytes_of(graph.nodes) > machine_bytes():
        require_room(planned_bytes(graph), what)


def planned_bytes(graph: Graph) -> int:
    """A program's state, such as weights and moments, and its arena."""
    return _bytes_of(graph.inputs.values()) + pipeline.plan(graph).arena_bytes


def _bytes_of(nodes: Iterable[Node]) -> int:
    return sum(node.type.nbytes for node in nodes)


def spelled(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.0f} TB"
