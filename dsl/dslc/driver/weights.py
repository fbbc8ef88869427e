"""Reading weights from either kind of file."""

from pathlib import Path

from dslc_runtime.engine import Array
from dslc_runtime.storage import weights


def read_weights_file(path: Path) -> dict[str, Array]:
    if path.suffix.lower() != ".onnx":
        return weights.read_weights(path)
    from dslc import onnx  # slow to import

    return onnx.read_weights(path)
