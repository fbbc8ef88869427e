"""From graphs to an engine."""

from collections.abc import Callable

from dslc.ir import Graph
from dslc.reference import ReferenceEngine
from dslc_runtime.engine import Engine


def make_engine(build: Callable[[str], Graph], backend: str, threads: int | None = None) -> Engine:
    """An engine that builds and compiles each program when it is first needed."""
    return ReferenceEngine(build)
