"""The programs that only run a network forward."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from dslc.ir import Graph, Node, ops
from dslc.nn.network import Forward, Mode, Port
from dslc.training.feeds import Feed, stored_batch
from dslc_runtime import names


class ForwardPass(Protocol):
    """A network's forward pass, which builds the `wanted` layers or else all that it can."""

    def __call__(
        self,
        inputs: Mapping[str, Node],
        mode: Mode,
        *,
        raw: Mapping[str, Node],
        wanted: Sequence[str] | None,
    ) -> Forward: ...


def placeholders(ports: Sequence[Port], rows: int) -> dict[str, Node]:
    """Inputs for a forward pass whose shapes are all that matters."""
    return {port.name: ops.input(port.name, port.shape_for(rows), port.dtype) for port in ports}


def layers_by_rows(
    forward: ForwardPass, ports: Sequence[Port], layers: Sequence[str]
) -> Callable[[int], Graph]:
    """Builds these layers, for any number of rows."""

    def build(rows: int) -> Graph:
        values = forward(placeholders(ports, rows), Mode(), raw={}, wanted=layers).values
        return Graph({name: values[name] for name in layers})

    return build


def predict_graph(
    forward: ForwardPass, feeds: Mapping[str, Feed], layers: Sequence[str], rows: int
) -> Graph:
    """These layers' values on given rows."""
    batch = stored_batch(names.GIVEN, feeds, rows)
    values = forward(batch.seen, Mode(), raw=batch.raw, wanted=layers).values
    return Graph({names.output(name): values[name] for name in layers})
