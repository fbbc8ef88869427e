"""The programs that only run a network forward."""

from collections.abc import Mapping, Sequence

from dslc import sizes
from dslc.ir import Graph
from dslc.ir.independence import RowAxis, RowsMeet, row_axes
from dslc.nn.network import Mode, Network, Port, placeholders
from dslc.sizes import Size, Symbolic
from dslc.training.feeds import Feed, stored_batch
from dslc_runtime import names


def layers_graph(
    network: Network, ports: Sequence[Port], layers: Sequence[str], rows: Size
) -> Graph:
    values = network.forward(placeholders(ports, rows), Mode(), wanted=layers).values
    return Graph({name: values[name] for name in layers})


def find_rows(graph: Graph, rows: Size) -> dict[str, RowAxis | None] | str:
    """Where a graph's outputs have their rows; or else why fewer rows would give other results."""
    if not isinstance(rows, Symbolic):
        return "it is compiled for one size of batch, which a layer needs as a plain number"
    try:
        axes = row_axes(graph, rows)
    except RowsMeet as error:
        return str(error)
    if not sizes.holds_down_to_one(rows):
        return "what it computes depends on the size of the batch"
    return axes


def predict_graph(
    network: Network, feeds: Mapping[str, Feed], layers: Sequence[str], rows: Size
) -> Graph:
    """These layers' values on given rows."""
    batch = stored_batch(names.GIVEN, feeds, rows)
    values = network.forward(batch.seen, Mode(), raw=batch.raw, wanted=layers).values
    return Graph({names.output(name): values[name] for name in layers})
