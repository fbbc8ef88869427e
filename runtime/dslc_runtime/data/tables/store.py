"""Getting a table's file into a form whose columns can be read alone."""

import io
import tempfile
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dslc_runtime.data.tables.layout import Layout
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

_LARGEST_IN_MEMORY = 1 << 23
_CELLS_IN_A_BLOCK = 1 << 18
_MOST_ROWS_IN_A_BLOCK = 2048


class StoredColumn(Protocol):
    def texts(self) -> Iterator[list[str]]:
        """Its cells as they are spelled, some rows at a time."""

    def numbers(self) -> Array | None:
        """Cells that are numbers already, in their own precision. Infinity stands for a text."""

    def holds_bools(self) -> bool:
        """Whether its cells are truth values, and not their spellings."""


@dataclass(frozen=True)
class Store:
    names: Sequence[str]
    columns: Sequence[StoredColumn]
    rows: int
    index_names: Sequence[str] = ()  # of the columns that pandas made of a frame's index
    # The rest is known of a text file alone.
    delimiter: str | None = None
    lines: Sequence[int] = ()
    last_row: Sequence[str] = ()


class Spool:
    """Bytes in memory or, if they are many, in a nameless file that cannot be left behind."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_LARGEST_IN_MEMORY)  # noqa: SIM115

    def append(self, data: bytes) -> int:
        """Where it starts."""
        with _blaming_the_folder():
            start = self._file.seek(0, io.SEEK_END)
            self._file.write(data)
            self._file.flush()
        return start

    def read(self, start: int, stop: int) -> bytes:
        self._file.seek(start)
        return self._file.read(stop - start)

    def close(self) -> None:
        with suppress(OSError):  # it tries again to write what a full disk refused
            self._file.close()


@contextmanager
def _blaming_the_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DslcError(
            f"cannot write a working copy of the table in {tempfile.tempdir or 'TMPDIR'} "
            f"({error.strerror}); if that folder is full, make room, or set TMPDIR to another"
        ) from error


@dataclass(frozen=True)
class TextColumn:
    spool: Spool
    bounds: Sequence[Array]  # for each block of rows, where each column starts and the last ends
    place: int

    def blocks(self) -> Iterator[bytes]:
        return (self.spool.read(*block[self.place : self.place + 2]) for block in self.bounds)

    def texts(self) -> Iterator[list[str]]:
        return (block.decode().split("\0") for block in self.blocks())

    def numbers(self) -> None:
        return None

    def holds_bools(self) -> bool:
        return False


def store_text(layout: Layout, keeps_empty_rows: bool, spool: Spool) -> Store:
    """Parse the file once, and keep each block of its rows by column."""
    width = len(layout.names)
    size = min(_MOST_ROWS_IN_A_BLOCK, max(32, _CELLS_IN_A_BLOCK // width))
    bounds: list[Array] = []
    lines = array("q")
    pieces: list[bytes] = []
    for first_lines, pieces in layout.blocks(size, keeps_empty_rows):
        bounds.append(np.cumsum([spool.append(b"".join(pieces)), *map(len, pieces)]))
        lines.extend(first_lines)
    columns = [TextColumn(spool, bounds, place) for place in range(width)]
    last_row = [piece.rpartition(b"\0")[2].decode() for piece in pieces]
    return Store(layout.names, columns, len(lines), (), layout.dialect.delimiter, lines, last_row)
