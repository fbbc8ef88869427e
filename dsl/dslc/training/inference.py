"""The programs that only run a network forward."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dslc import sizes
from dslc.ir import Graph
from dslc.ir.independence import RowAxis, RowsMeet, row_axes
from dslc.nn.network import Mode, Network, Port, placeholders
from dslc.sizes import Size, Symbol, Symbolic
from dslc.sizes.expression import terms_of
from dslc.sizes.polynomials import constant_term
from dslc.training.feeds import Feed, handed_batch, stored_batch
from dslc_runtime import names
from dslc_runtime.plan import IndexLimit


def layers_graph(
    network: Network, ports: Sequence[Port], layers: Sequence[str], rows: Size
) -> Graph:
    values = network.forward(placeholders(ports, rows), Mode(loops=True), wanted=layers).values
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


def in_terms_of_sizes(each: IndexLimit) -> IndexLimit:
    """As the runtime takes it. A limit that is no sum of products fixes its sizes."""
    terms = terms_of(each.limit)
    if not all(isinstance(atom, Symbol) for product, _ in terms for atom in product):
        sizes.fix(sizes.symbols_in([each.limit]))
    growth = [
        (times, [atom.name for atom in product if isinstance(atom, Symbol)])
        for product, times in terms
        if product
    ]
    return replace(each, limit=constant_term(terms), growth=growth or ())


def predict_graph(
    network: Network,
    feeds: Mapping[str, Feed],
    layers: Sequence[str],
    rows: Size,
    gathers: bool = True,
) -> Graph:
    """These layers' values on given rows."""
    batch = (stored_batch if gathers else handed_batch)(names.GIVEN, feeds, rows)
    values = network.forward(batch.seen, Mode(loops=True), raw=batch.raw, wanted=layers).values
    return Graph({names.output(name): values[name] for name in layers})
