"""Generated source in the cache folder, so that a warm start runs no pass and prints no kernel."""

import base64
import hashlib
import json
import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from dslc.emit.source import Sources
from dslc.ir import Graph
from dslc.ir.fingerprint import fingerprint
from dslc.ir.primitives.leaves import Constant
from dslc.targets.target import Target
from dslc_runtime import VERSION
from dslc_runtime.cpu.host import host
from dslc_runtime.engine import Array, dtype_named
from dslc_runtime.execution.caching import StoredCode
from dslc_runtime.execution.state import aligned_zeros

MOST_CONSTANT_BYTES = 1 << 22  # with more, an entry would be a second copy of a model's weights

store = StoredCode()


@cache
def _source_digest(module: str) -> str:
    """Of all the source in a module's package. A checkout changes while its version does not."""
    file = Path(str(sys.modules[module.partition(".")[0]].__file__))
    files = [file]
    if file.stem == "__init__":
        files = sorted(x for x in file.parent.rglob("*") if x.suffix in (".py", ".h", ".in"))
    digest = hashlib.sha256()
    for each in filter(Path.is_file, files):
        digest.update(hashlib.sha256(each.read_bytes()).digest())
    return digest.hexdigest()


# Taken at import, since the files may be replaced while this process runs the old code.
SOURCES = _source_digest("dslc"), _source_digest("dslc_runtime")
COMPILER = VERSION, SOURCES, np.__version__, sys.version


def key_of(graph: Graph, target: Target) -> object | None:
    """All that decides the source of a graph, beside its sizes. None if it is not to be kept."""
    if _constant_bytes(graph) > MOST_CONSTANT_BYTES:
        return None
    return COMPILER, host(), target, _source_digest(type(target).__module__), fingerprint(graph)


def cached(key: object, make: Callable[[], Sources]) -> Sources:
    """What is stored under the text of `key`. An entry that is missing or damaged is made."""
    name = f"p{hashlib.sha256(ascii(key).encode()).hexdigest()[:32]}"
    if (stored := store.read(name)) is not None:
        fields = json.loads(zlib.decompress(stored))
        constants = {name: _decoded(*each) for name, each in fields.pop("constants").items()}
        return Sources(**fields, constants=constants)
    sources = make()
    fields = {**vars(sources), "constants": {k: _encoded(x) for k, x in sources.constants.items()}}
    store.write(name, zlib.compress(json.dumps(fields).encode(), level=1))
    return sources


def _constant_bytes(graph: Graph) -> int:
    ops = [node.op for node in graph.nodes]
    bodies = (x for op in ops for x in vars(op).values() if isinstance(x, Graph))
    own = sum(op.values.nbytes for op in ops if isinstance(op, Constant))
    return own + sum(map(_constant_bytes, bodies))


def _encoded(values: Array) -> tuple[str, tuple[int, ...], str]:
    return values.dtype.name, values.shape, base64.b64encode(values.tobytes()).decode()


def _decoded(dtype: str, shape: list[int], text: str) -> Array:
    values = aligned_zeros(tuple(shape), dtype_named(dtype))
    values[...] = np.frombuffer(base64.b64decode(text), values.dtype).reshape(shape)
    return values
