"""A network with all its sizes bound, ready to predict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from dslc import pipeline
from dslc.driver.memory import require_room_for
from dslc.ir import Graph
from dslc.nn.network import Network, Port
from dslc.training.feeds import Feed, shapes_of
from dslc.training.inference import layers_by_rows, predict_graph
from dslc.training.rows import Mixing, row_axes
from dslc_runtime import names
from dslc_runtime.cluster import world
from dslc_runtime.data import Preprocessing
from dslc_runtime.engine import Array, Engine
from dslc_runtime.errors import DslcError, did_you_mean
from dslc_runtime.plan import IndexLimit, ModelPlan, Tensor

BACKENDS = (*pipeline.TARGETS, "reference", "openvino")
ROWS_AT_ONCE = 256  # for a model that trains on all rows at once, but need not predict so


@dataclass(frozen=True)
class Backend:
    name: str = "cpu"
    threads: int | None = None
    device: str | None = None  # OpenVINO's

    def __post_init__(self) -> None:
        if self.name not in BACKENDS:
            raise DslcError(f"there is no backend {self.name!r}{did_you_mean(self.name, BACKENDS)}")
        if self.threads is not None and self.threads < 1:
            raise DslcError(f"threads must be at least 1, not {self.threads}")

    def require_training(self) -> None:
        if self.name == "openvino":
            raise DslcError("the openvino backend only predicts; train with --backend cpu or cuda")

    def require_room(self, graph: Graph, what: str, beside: int = 0) -> None:
        if self.name != "cuda":  # whose engine asks the device
            require_room_for(graph, what, beside)

    def engine(self, build: Callable[[str], Graph], tf32: bool = False) -> Engine:
        threads = self.threads or world().threads()
        if self.name == "openvino":
            from dslc.onnx.openvino import OpenVinoEngine

            return OpenVinoEngine(build, self.device, threads)
        return pipeline.make_engine(build, self.name, threads, tf32)


@dataclass(frozen=True, eq=False)
class Inference:
    network: Network
    preprocessing: Preprocessing
    inputs: Sequence[str]  # those that reach the outputs
    outputs: Sequence[str]
    batch: int | None  # None for all rows at once
    index_limits: Sequence[IndexLimit]
    read_weights: Callable[[], dict[str, Array]]
    aliases: Mapping[str, str] = field(default_factory=dict)  # the other names of shared weights
    constants: Mapping[str, Array] = field(default_factory=dict)  # weights that are compiled in
    known_rows: int = ROWS_AT_ONCE  # a size of batch that it takes, where `batch` names none
    tf32: bool = False

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {each.name: Tensor(each.shape, each.dtype.name) for each in self.network.parameters}

    @property
    def ports(self) -> list[Port]:
        return [port for port in self.network.inputs if port.name in self.inputs]

    @property
    def takes_rows(self) -> bool:
        return any(port.batched for port in self.ports)

    @cached_property
    def plan(self) -> ModelPlan:
        axes = row_axes(layers_by_rows(self.network, self.ports, self.outputs))
        apart = not isinstance(axes, Mixing) and self.takes_rows
        return ModelPlan(
            name=self.network.name,
            weights=self.tensors,
            inputs=list(self.inputs),
            outputs=list(self.outputs),
            batch=self.batch or (ROWS_AT_ONCE if apart else None),
            row_axes=axes if apart and not isinstance(axes, Mixing) else None,
            index_limits=list(self.index_limits),
            aliases=dict(self.aliases),
        )

    @property
    def typical_rows(self) -> int:
        """The batch to draw, list or emit a program for, when no input says."""
        return (self.plan.batch or self.known_rows) if self.takes_rows else 1

    @property
    def feeds(self) -> dict[str, Feed]:
        """How `read_inputs` hands the inputs over."""
        return {
            port.name: Feed(
                shape=port.shape_for(0)[port.batched :],
                batched=port.batched,
                stored=self.preprocessing.predict_dtype(port.name),
                dtype=port.dtype,
                scaling=shapes_of(self.preprocessing.scaling(port.name)),
            )
            for port in self.ports
        }

    def graph(self, program: str) -> Graph:
        rows = names.rows_of(program)
        return predict_graph(self.network, self.feeds, self.outputs, rows)

    def engine(self, backend: Backend) -> Engine:
        """An engine that holds the weights."""

        def build(program: str) -> Graph:
            backend.require_room(graph := self.graph(program), "a batch of predictions")
            return graph

        return holding(backend.engine(build, self.tf32), self.read_weights())


def holding(engine: Engine, weights: Mapping[str, Array]) -> Engine:
    """Prediction changes no weight, so the engine needs no copy of its own."""
    for name, values in weights.items():
        engine.bind(name, values)
    return engine
