"""Reading `.onnx` files."""

import os
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message

from dslc.onnx.tensors import array_of
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

CONSTANT = "dslc.constant"  # the doc string of an exported tensor that is no weight


def read_model(path: Path) -> onnx.ModelProto:
    """A model with its external data."""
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
        for tensor in filter(onnx.external_data_helper.uses_external_data, _tensors(model)):
            _load_external_data(tensor, path)
    except (onnx.checker.ValidationError, OSError, RuntimeError, ValueError, TypeError) as error:
        raise DslcError(
            f"{path}: cannot read its external data, which must be whole, and within the model's "
            f"own folder or beside the file that the model links to: {error}"
        ) from None
    return model


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Initializers and attributes, in subgraphs and functions too."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type and field.name not in ("input", "output", "value_info"):
            for inner in [value] if isinstance(value, Message) else value:
                yield from _tensors(inner)


def _load_external_data(tensor: onnx.TensorProto, model: Path) -> None:
    """The library follows no link, so it is given the file that ours led to."""
    entries = [entry for entry in tensor.external_data if entry.key == "location"]
    if len(entries) != 1:
        raise ValueError(f"the tensor {tensor.name!r} names {len(entries)} files")
    file = _external_file(entries[0].value, model)
    entries[0].value = file.name
    onnx.external_data_helper.load_external_data_for_tensor(tensor, str(file.parent))


def _external_file(location: str, model: Path) -> Path:
    """In a download cache, a model and its data are both links into one folder of blobs."""
    relative = Path(os.path.normpath(location))
    if relative.is_absolute() or ".." in relative.parts:
        raise ValueError(f"{location!r} leads elsewhere")
    own, linked = model.parent.resolve(), model.resolve().parent
    folder = own if os.path.lexists(own / relative) else linked
    file = (folder / relative).resolve(strict=True)
    if not (file.is_relative_to(folder) or file.parent == linked):
        raise ValueError(f"{location!r} is a link to {file}")
    return file


def read_weights(path: Path) -> dict[str, Array]:
    """The initializers of a model by name, without the mere constants of one of our exports."""
    tensors = read_model(path).graph.initializer
    return {x.name: array_of(x) for x in tensors if x.doc_string != CONSTANT}
