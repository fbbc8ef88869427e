"""Writing a safetensors file from where the tensors lie.

The library writes only to a path of its own choosing or to a copy in memory, and takes only whole
arrays. The format is the header's length, the header as JSON, and then the bytes of each tensor.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dslc_runtime.engine import Array

_KINDS = {"f": "F", "i": "I", "u": "U"}
_NAMED = {"bool": "BOOL", "bfloat16": "BF16"}


@dataclass(frozen=True)
class Pieces:
    """A tensor that is several arrays of one dtype, end to end."""

    shape: tuple[int, ...]
    arrays: Sequence[Array]


Tensors = Mapping[str, Array | Pieces]


def safetensors_chunks(tensors: Tensors) -> Iterator[bytes | memoryview]:
    pieces = {
        name: x if isinstance(x, Pieces) else Pieces(x.shape, [x]) for name, x in tensors.items()
    }
    # With the widest dtypes first, each tensor starts at a multiple of its own width.
    order = sorted(pieces, key=lambda name: (-pieces[name].arrays[0].itemsize, name))
    header, end = {}, 0
    for name in order:
        shape, arrays = pieces[name].shape, pieces[name].arrays
        offsets = end, (end := end + sum(each.nbytes for each in arrays))
        header[name] = {"dtype": _code(arrays[0].dtype), "shape": shape, "data_offsets": offsets}
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for name in order:
        for each in pieces[name].arrays:
            yield np.ascontiguousarray(each).reshape(-1).view(np.uint8).data


def _code(dtype: np.dtype[Any]) -> str:
    return _NAMED.get(dtype.name) or f"{_KINDS[dtype.kind]}{8 * dtype.itemsize}"
