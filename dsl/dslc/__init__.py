"""A compiler for neural networks written as JSON."""

from typing import TYPE_CHECKING, Any

from dslc_runtime import VERSION
from dslc_runtime.errors import DslcError

if TYPE_CHECKING:
    from dslc.api import Model, Result, load

__version__ = VERSION
__all__ = ["DslcError", "Model", "Result", "load"]


def __getattr__(name: str) -> Any:
    """Import the compiler when it is first used, and not for `dslc --help`."""
    if name not in __all__:
        raise AttributeError(f"module 'dslc' has no attribute {name!r}")
    from dslc import api

    return getattr(api, name)
