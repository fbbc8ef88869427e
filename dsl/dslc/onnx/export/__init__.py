"""From the IR to ONNX. It works on primitives, so a new kind of layer exports as it is."""

from dslc.onnx.export.checking import check_export
from dslc.onnx.export.model import Export, OpenSize, export_graph
from dslc.onnx.export.primitives import exportable

__all__ = ["Export", "OpenSize", "check_export", "export_graph", "exportable"]
