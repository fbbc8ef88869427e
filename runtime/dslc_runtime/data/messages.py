"""Pieces that the errors and warnings about data share."""

import difflib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dslc_runtime.data.request import Shape
from dslc_runtime.errors import DslcError

warn = logging.getLogger("dslc").warning

_MOST_LISTED = 12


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


def listed(names: Iterable[str]) -> str:
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:_MOST_LISTED]) + (", …" if len(quoted) > _MOST_LISTED else "")


def suggestion(word: str, known: Iterable[str]) -> str:
    choices = list(known)
    nearest = difflib.get_close_matches(word, choices, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"there are {listed(choices) or 'none'}"


def spelled(shape: Shape) -> str:
    return f"[{', '.join(str(size) for size in shape)}]"
