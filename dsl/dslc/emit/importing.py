"""Imports generated modules from memory: the same text that an emitted project has in files."""

import hashlib
import linecache
from types import CodeType, ModuleType

from dslc.emit.source import Sources
from dslc_runtime.execution.importing import import_model


def import_sources(sources: Sources) -> ModuleType:
    return import_model(_compiled("model", sources.model), _compiled("kernels", sources.kernels))


def _compiled(name: str, source: str) -> CodeType:
    filename = f"<dslc {hashlib.blake2b(source.encode(), digest_size=4).hexdigest()}>/{name}.py"
    # Tracebacks, debuggers and Numba's messages then show the lines.
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    return compile(source, filename, "exec")
