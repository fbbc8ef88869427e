"""Orders the kernels, and gives every tensor a place: the state itself where that is safe."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from dslc.ir import Graph, Node, TensorType
from dslc.ir.affine import Affine
from dslc.ir.primitives.call import Call, Fused, Result
from dslc.ir.primitives.indexing import Scatter
from dslc.ir.primitives.leaves import Constant, Input
from dslc.ir.primitives.scan import Scan
from dslc.ir.types import row_major_strides
from dslc.passes.access import Index, reads
from dslc.passes.schedule import is_step, producer_of, schedule, storage_of
from dslc_runtime.engine import Array


@dataclass(eq=False)
class Place:
    """Memory for a tensor. Inputs and outputs go by their names, and others by their origin."""

    kind: Literal["input", "output", "constant", "temporary"]
    name: str
    type: TensorType
    values: Array | None = None  # of a constant


@dataclass(frozen=True)
class Copy:
    source: Place
    target: Place


@dataclass(frozen=True)
class Step:
    """A call or a collective. A scan has a plan for its body."""

    node: Node
    operands: list[Place]
    results: dict[str, Place]
    body: Plan | None = None


@dataclass(frozen=True)
class Plan:
    graph: Graph
    steps: list[Step | Copy]
    outputs: list[Place]


def plan_memory(graph: Graph, state: Collection[str]) -> Plan:
    """`state` names the outputs that are the next values of inputs."""
    return _Planner(graph, state).plan()


class _Planner:
    def __init__(self, graph: Graph, state: Collection[str]) -> None:
        self.graph = graph
        self.inputs = {name: Place("input", name, x.type) for name, x in graph.inputs.items()}
        self.targets = {
            name: self.inputs.get(name)
            or Place("input" if name in state else "output", name, x.type)
            for name, x in graph.outputs.items()
        }
        self.places: dict[Node, Place] = {}
        self.readers: dict[Place, set[Node]] = defaultdict(set)
        self.uses: dict[Node, int] = defaultdict(int)
        for node in graph.nodes:
            if isinstance(node.op, Input):
                self.places[node] = self.inputs[node.op.name]
            elif isinstance(node.op, Constant):
                name = node.origin.words
                self.places[node] = Place("constant", name, node.type, values=node.op.values)
            elif is_step(node):
                for source in map(storage_of, node.operands):
                    self.uses[source] += 1
                    if source in self.places:
                        self.readers[self.places[source]].add(node)
        self.sources = {name: storage_of(x) for name, x in graph.outputs.items()}

    def plan(self) -> Plan:
        writers = {name: producer_of(x) for name, x in self.sources.items()}
        better_after: dict[Node, set[Node]] = defaultdict(set)
        for name, writer in writers.items():
            better_after[writer] |= self.readers[self.targets[name]] - {writer}
        order = schedule(self.graph, better_after)
        turn = {step: number for number, step in enumerate(order)}

        late = []
        for name, source in self.sources.items():
            if self._can_overwrite(self.targets[name], source, writers[name], turn):
                self.places[source] = self.targets[name]
            else:
                late.append(Copy(self._place(source), self.targets[name]))
        backwards = [list(self._steps(node)) for node in reversed(order)]
        steps = [*(step for some in reversed(backwards) for step in some), *late]
        return Plan(self.graph, steps, list(self.targets.values()))

    def _place(self, node: Node) -> Place:
        node = storage_of(node)
        if node not in self.places:
            self.places[node] = Place("temporary", node.origin.words, node.type)
        return self.places[node]

    def _can_overwrite(
        self, target: Place, result: Node, writer: Node, turn: dict[Node, int]
    ) -> bool:
        if any(turn[reader] > turn[writer] for reader in self.readers[target]):
            return False
        if writer not in self.readers[target]:
            return True
        if not isinstance(writer.op, Call) or not isinstance(result.op, Result):
            return False
        operands = zip(writer.op.names, map(storage_of, writer.operands), strict=True)
        names = [name for name, x in operands if self.places.get(x) is target]
        if start := _starting_operands(writer.op).get(result.op.name):
            return names == [start] and _only_start(writer.op, start)
        return isinstance(writer.op, Fused) and _reads_in_step(writer.op, names, result.op.name)

    def _results(self, call: Node) -> dict[str, Place]:
        if not isinstance(call.op, Call):
            return {"result": self._place(call)}
        used = {x.op.name: x for x in self.graph.users[call] if isinstance(x.op, Result)}
        return {
            name: self._place(used[name])
            if name in used
            else Place("temporary", call.origin.words, call.op.result_type(name))
            for name in call.op.body.outputs
        }

    def _steps(self, node: Node) -> Iterator[Step | Copy]:
        """Called from the last step to the first, so that users can place what they are given."""
        results = self._results(node)
        if isinstance(node.op, Call):
            for name, start in _starting_operands(node.op).items():
                x = storage_of(node.operands[node.op.names.index(start)])
                is_private = x not in self.places and self.uses[x] == 1
                if is_private and _only_start(node.op, start) and not self.readers[results[name]]:
                    self.places[x] = results[name]
                elif self._place(x) is not results[name]:
                    yield Copy(self._place(x), results[name])
        operands = [self._place(x) for x in node.operands]
        if isinstance(node.op, Scan):
            yield Step(node, operands, results, plan_memory(node.op.body, node.op.carries))
        else:
            yield Step(node, operands, results)


def _starting_operands(op: Call) -> dict[str, str]:
    """The results that start as a copy of an operand, with that operand's name."""
    if isinstance(op, Scan):
        return {name: name for name in op.carries}
    scatters = {name: x for name, x in op.body.outputs.items() if isinstance(x.op, Scatter)}
    bases = {name: x.operands[0].op for name, x in scatters.items()}
    return {name: base.name for name, base in bases.items() if isinstance(base, Input)}


def _only_start(op: Call, name: str) -> bool:
    """Whether a call uses a starting operand for nothing else."""
    if isinstance(op, Scan):
        return True
    base = op.body.inputs[name]
    return sum(user.operands.count(base) for user in op.body.users[base]) == 1


def _reads_in_step(op: Fused, inputs: list[str], output: str) -> bool:
    """Whether a kernel reads these inputs only at the element of `output` that it is writing."""

    def offset(x: Node, index: Index) -> Affine:
        return Affine.dot(index, row_major_strides(x.shape))

    located = dict(zip(op.body.outputs, op.indices, strict=True))
    written = offset(op.body.outputs[output], located[output])
    watched = {op.body.inputs[name] for name in inputs}
    return all(
        at is not None and offset(x, at) == written
        for name, y in op.body.outputs.items()
        for x, at in reads(y, located[name], op.inner, watched)
    )
