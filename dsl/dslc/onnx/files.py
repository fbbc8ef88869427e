"""Reading `.onnx` files."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from dslc.onnx.tensors import array_of
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

CONSTANT = "dslc.constant"  # the doc string of an exported tensor that is no weight


def read_model(path: Path) -> onnx.ModelProto:
    """A model with its external data, which may lie only in the model's own folder."""
    damaged = DslcError(f"{path} is cut short, damaged or not an ONNX file; copy it again")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise DslcError(f"cannot read {path}: {error.strerror}") from None
    except (DecodeError, UnicodeDecodeError):
        raise damaged from None
    # A file that ends between two fields still parses. The opsets follow the graph.
    if not (model.graph.output and model.opset_import):
        raise damaged
    try:
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
    except (onnx.checker.ValidationError, OSError, ValueError, TypeError) as error:
        raise DslcError(
            f"{path}: cannot read its external data, which must be whole, "
            f"and in plain files within the model's own folder: {error}"
        ) from None
    return model


def read_weights(path: Path) -> dict[str, Array]:
    """The initializers of a model by name, without the mere constants of one of our exports."""
    tensors = read_model(path).graph.initializer
    return {x.name: array_of(x) for x in tensors if x.doc_string != CONSTANT}
