"""ONNX in and out. Import this package only where it is needed: `onnx` is an optional extra."""

from importlib.util import find_spec

from dslc_runtime.errors import DslcError

if find_spec("onnx") is None:
    raise DslcError("ONNX files need another package: pip install 'dslc[onnx]'")

from dslc.onnx.files import read_weights
from dslc.onnx.model import OnnxModel, load_onnx
from dslc.onnx.network import OnnxNetwork

__all__ = ["OnnxModel", "OnnxNetwork", "load_onnx", "read_weights"]
