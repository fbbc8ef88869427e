"""Cutting the lines of a text table into cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from dslc_runtime.data.messages import reading
from dslc_runtime.errors import DslcError

NO_DELIMITER = "\x1f"  # for a table of one column
BLANK = " \xa0\t\n\x1a"

_LONGEST_CELL = 1 << 21


class Record(NamedTuple):
    first_line: int  # counted from 1
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> list[int]:
        return [place for place, cell in enumerate(self.cells) if cell.strip(BLANK)]

    @property
    def is_empty(self) -> bool:
        cells = self.cells
        return not (cells and (cells[0].strip(BLANK) or "".join(cells).strip(BLANK)))


@dataclass(frozen=True)
class Dialect:
    """With `runs`, any run of spaces and tabs is one delimiter.

    `gutters` are the places at which lined-up columns part, so a cell may be empty or hold spaces.
    """

    delimiter: str
    runs: bool = False
    gutters: tuple[int, ...] = ()
    top: int = 0  # the lines of titles, each of which is one cell

    def records(self, lines: Iterable[str], skipped: int, strict: bool = False) -> Iterator[Record]:
        """A blank line has no cells. `strict` raises `csv.Error` at a quote that is left open."""
        lines = islice(lines, skipped, None)
        for line in islice(lines, max(0, self.top - skipped)):
            skipped += 1
            yield Record(skipped, skipped, [line.strip()])
        if self.runs:
            lines = map(self._spaced, lines)
        if strict:
            after_quote = re.compile(f'" +(?={re.escape(self.delimiter)}|$)')
            lines = (after_quote.sub('"', line) for line in lines)
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        skips_spaces = self.runs or self.delimiter != " "
        reader = csv.reader(
            lines, delimiter=self.delimiter, skipinitialspace=skips_spaces, strict=strict
        )
        previous = skipped
        for cells in reader:
            last = skipped + reader.line_num
            yield Record(previous + 1, last, cells)
            previous = last

    def sample(self, lines: Iterable[str], skipped: int) -> list[Record]:
        return [record for record in self.records(lines, skipped) if not record.is_empty]

    def _spaced(self, line: str) -> str:
        is_lined_up = self.gutters and not any(line[at : at + 1].strip() for at in self.gutters)
        if is_lined_up and '"' not in line and line.strip():
            ends = pairwise((0, *self.gutters, len(line)))
            return " ".join(f'"{line[start:stop].strip()}"' for start, stop in ends)
        return line.replace("\t", " ").strip(" \n") + "\n"


@contextmanager
def open_lines(path: Path, encoding: str) -> Iterator[Iterator[str]]:
    try:
        with reading(path), path.open(encoding=encoding) as file:
            if file.read(1) != "\ufeff":
                file.seek(0)
            yield file
    except UnicodeError:
        raise DslcError(
            f"{path} is not all {encoding} text; save it as UTF-8, or set data.encoding"
        ) from None
    except csv.Error as error:
        raise DslcError(f"{path}: {error}; is a quote left open?") from None
