"""The compiler's stages in order: from a graph to source, and from source to an engine."""

import importlib
from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from dslc.emit.importing import import_sources
from dslc.emit.source import CONSTANTS_FILE, Sources, print_sources
from dslc.ir import Graph
from dslc.ir.primitives.indexing import only_gathered
from dslc.ir.text import format_graph
from dslc.kernels.listing import format_plan, format_program
from dslc.kernels.lowering import lower
from dslc.kernels.program import Program
from dslc.passes.canonicalize import canonicalize
from dslc.passes.common_subexpressions import eliminate_common_subexpressions
from dslc.passes.constant_folding import fold_constants
from dslc.passes.dead_code import eliminate_dead_code
from dslc.passes.fusion import fuse
from dslc.passes.layout import assign_layouts
from dslc.passes.memory_planning import Plan, plan_memory
from dslc.passes.shape_inference import infer_shapes
from dslc.reference import ReferenceEngine
from dslc.targets.target import Target
from dslc_runtime.engine import Engine
from dslc_runtime.errors import DslcError
from dslc_runtime.files import tensor_bytes
from dslc_runtime.program import Program as Runnable

GRAPH_PASSES: dict[str, Callable[[Graph], Graph]] = {
    "canonicalize": canonicalize,
    "shape_inference": infer_shapes,
    "constant_folding": fold_constants,
    "common_subexpressions": eliminate_common_subexpressions,
    "dead_code": eliminate_dead_code,
    "layout": assign_layouts,
    "fusion": fuse,
}
PASS_NAMES = (*GRAPH_PASSES, "memory_planning", "lowering")
TARGETS = {"cpu": "dslc.targets.cpu.CpuTarget", "cuda": "dslc.targets.cuda.CudaTarget"}


@cache
def _graph_passes() -> dict[str, Callable[[Graph], Graph]]:
    """Other packages' passes come first, where the graph is as the layers built it."""
    plugins = sorted(entry_points(group="dslc.passes"), key=lambda plugin: plugin.name)
    return {plugin.name: plugin.load() for plugin in plugins} | GRAPH_PASSES


def optimize(graph: Graph, after: str | None = None) -> Graph:
    """The graph after one pass, or after all."""
    known = [*_graph_passes(), *PASS_NAMES[len(GRAPH_PASSES) :]]
    if after is not None and after not in known:
        raise DslcError(f"there is no pass {after!r}; the passes are {', '.join(known)}")
    for name, run in _graph_passes().items():
        graph = run(graph)
        if name == after:
            break
    return graph


def plan(graph: Graph) -> Plan:
    return plan_memory(optimize(graph), state=graph.inputs.keys() & graph.outputs.keys())


def compile_graph(graph: Graph) -> Program:
    gathered = (name for name, x in graph.inputs.items() if only_gathered(graph, x))
    return lower(plan(graph), frozenset(gathered))


def dump_ir(graph: Graph, after: str | None = None) -> str:
    """Text that parses back. The last two passes leave the graph alone, and add comments."""
    if after is None:
        return format_graph(graph)
    comments: list[str] = []
    if after == "memory_planning":
        comments += format_plan(plan(graph))
    elif after == "lowering":
        comments += format_program(compile_graph(graph))
    return format_graph(optimize(graph, after)) + "".join(f"# {line}\n" for line in comments)


def _named(dotted: str) -> Any:
    module, _, name = dotted.rpartition(".")
    return getattr(importlib.import_module(module), name)


def _target(backend: str, tf32: bool) -> Target:
    if backend not in TARGETS:
        raise DslcError(f"the {backend} backend generates no kernels; use {' or '.join(TARGETS)}")
    target: Target = _named(TARGETS[backend])(tf32)
    return target


def _sources(graphs: Mapping[str, Graph], target: Target) -> Sources:
    return print_sources({n: target.adapt(compile_graph(g)) for n, g in graphs.items()}, target)


def generate(graphs: Mapping[str, Graph], backend: str, tf32: bool = False) -> dict[str, bytes]:
    """The files that hold these programs in an emitted project."""
    sources = _sources(graphs, _target(backend, tf32))
    files = {"model.py": sources.model.encode(), "kernels.py": sources.kernels.encode()}
    if sources.constants:
        files[CONSTANTS_FILE] = tensor_bytes(sources.constants)
    return files


def make_engine(
    build: Callable[[str], Graph], backend: str, threads: int | None = None, tf32: bool = False
) -> Engine:
    """An engine that builds and compiles each program when it is first needed."""
    if backend == "reference":
        return ReferenceEngine(build)
    target = _target(backend, tf32)

    def load(name: str) -> Runnable:
        sources = _sources({name: build(name)}, target)
        launch, arena_bytes = import_sources(sources).PROGRAMS[name]
        return Runnable(launch, arena_bytes, sources.constants)

    engine: Engine = _named(target.engine)(load, threads)
    return engine
