"""Importing a generated `model.py` with its own `kernels.py`."""

import builtins
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any


def import_model(model: CodeType, kernels: CodeType, path: Path | None = None) -> ModuleType:
    """The `model` module. Neither it nor its `kernels` enters `sys.modules`."""
    kernels_module = _run("kernels", kernels)

    def import_module(name: str, *arguments: Any) -> ModuleType:
        return kernels_module if name == "kernels" else builtins.__import__(name, *arguments)

    own_builtins = vars(builtins) | {"__import__": import_module}
    return _run("model", model, __builtins__=own_builtins, __file__=path and str(path))


def _run(name: str, code: CodeType, **scope: Any) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(scope)
    exec(code, vars(module))
    return module
