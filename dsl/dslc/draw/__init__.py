"""Pictures of a model's layers, and of its graph, in Graphviz's DOT."""

from dslc.draw.graphs import draw_graph
from dslc.draw.layers import draw_layers
from dslc.draw.rendering import svg_or_none, write_drawing

__all__ = ["draw_graph", "draw_layers", "svg_or_none", "write_drawing"]
