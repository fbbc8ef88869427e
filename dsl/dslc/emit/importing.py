"""Imports generated modules from memory: the same text that an emitted project has in files."""

import builtins
import hashlib
import linecache
from types import ModuleType
from typing import Any

from dslc.emit.source import Sources


def import_sources(sources: Sources) -> ModuleType:
    """The `model` module. Neither it nor its `kernels` enters `sys.modules`."""
    kernels = _run("kernels", sources.kernels, {})

    def import_module(name: str, *arguments: Any) -> ModuleType:
        return kernels if name == "kernels" else builtins.__import__(name, *arguments)

    return _run(
        "model", sources.model, {"__builtins__": vars(builtins) | {"__import__": import_module}}
    )


def _run(name: str, source: str, scope: dict[str, Any]) -> ModuleType:
    filename = f"<dslc {hashlib.blake2b(source.encode(), digest_size=4).hexdigest()}>/{name}.py"
    # Tracebacks, debuggers and Numba's messages then show the lines.
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    module = ModuleType(name)
    vars(module).update(scope)
    exec(compile(source, filename, "exec"), vars(module))
    return module
