"""The programs that only run a network forward."""

from collections.abc import Callable, Mapping, Sequence

from dslc.ir import Graph
from dslc.nn.network import Mode, Network, Port, placeholders
from dslc.training.feeds import Feed, stored_batch
from dslc_runtime import names


def layers_by_rows(
    network: Network, ports: Sequence[Port], layers: Sequence[str]
) -> Callable[[int], Graph]:
    """Builds these layers, for any number of rows."""

    def build(rows: int) -> Graph:
        values = network.forward(placeholders(ports, rows), Mode(), wanted=layers).values
        return Graph({name: values[name] for name in layers})

    return build


def predict_graph(
    network: Network, feeds: Mapping[str, Feed], layers: Sequence[str], rows: int
) -> Graph:
    """These layers' values on given rows."""
    batch = stored_batch(names.GIVEN, feeds, rows)
    values = network.forward(batch.seen, Mode(), raw=batch.raw, wanted=layers).values
    return Graph({names.output(name): values[name] for name in layers})
