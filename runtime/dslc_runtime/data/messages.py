"""Pieces that the errors and warnings about data share."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dslc_runtime.data.request import Shape
from dslc_runtime.errors import DslcError

warn = logging.getLogger("dslc").warning


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise DslcError(
            f"{path}: no such file; check its name and, if a spec names it, data.root"
        ) from None
    except OSError as error:
        raise DslcError(f"cannot read {path}: {error.strerror or error}") from error


def spelled(shape: Shape) -> str:
    return f"[{', '.join(str(size) for size in shape)}]"
