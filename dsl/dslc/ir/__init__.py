"""The graph IR: pure, immutable dataflow over tensors whose sizes may be symbols.

Build nodes with operators and the functions of `dslc.ir.ops`.
"""

from dslc.ir.graph import Graph, Node
from dslc.ir.origin import layer_scope, part_scope
from dslc.ir.types import IRError, Shape, TensorType

__all__ = ["Graph", "IRError", "Node", "Shape", "TensorType", "layer_scope", "part_scope"]
