"""Where the table lies in a CSV or TSV file, and reading its rows."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from dslc_runtime.data.messages import warn
from dslc_runtime.data.request import Settings
from dslc_runtime.data.spelling import folded
from dslc_runtime.data.tables.delimiters import find_dialect, usual_width
from dslc_runtime.data.tables.header import first_full_row, holds_values, repeats_below
from dslc_runtime.data.tables.in_bulk import plain_columns
from dslc_runtime.data.tables.records import Dialect, Record, open_lines
from dslc_runtime.data.text import find_encoding
from dslc_runtime.errors import DslcError

MOST_COLUMNS = 20_000

_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 200_000
_RULE = re.compile(r"[-=+:| ]*(---|===)[-=+:| ]*")
_HEADER_WAYS_OUT = (
    'add a row of names, or set data.header to false to call the columns "column 1", '
    '"column 2" and so on, or to true if these are the names'
)

# Each row's first line, and each column's cells with a zero byte between them.
Block = tuple[Sequence[int], list[bytes]]


class MissingHeaderError(DslcError):
    """The first row looks like data, and no setting says what it is."""

    def __init__(self, where: str, cells: list[str]) -> None:
        self.finding = f"{where}: this looks like data, so the header seems to be missing"
        self.cells = cells
        super().__init__(f"{self.finding}; {_HEADER_WAYS_OUT}")


@dataclass(frozen=True)
class Layout:
    path: Path
    encoding: str
    dialect: Dialect
    names: list[str]  # empty texts where columns have none
    first_line: int  # the header's, or else the first row's
    lines_above_rows: int

    def blocks(self, size: int, keeps_empty: bool) -> Iterator[Block]:
        """The rows, `size` at a time. Lines are parsed one by one from the first that needs it."""
        done = self.lines_above_rows
        with open_lines(self.path, self.encoding) as lines:
            lines = islice(lines, done, None)
            while (some := list(islice(lines, size))) and (
                columns := plain_columns(some, self.dialect.delimiter, len(self.names))
            ):
                yield range(done + 1, done + len(some) + 1), columns
                done += len(some)
        rows = self._rows(done, keeps_empty) if some else iter(())
        while block := list(islice(rows, size)):
            first_lines, _, cells = zip(*block, strict=True)
            columns = ["\0".join(column).encode() for column in zip(*cells, strict=True)]
            if any(column.count(0) >= len(block) for column in columns):
                line = next(each.first_line for each in block if "\0" in "".join(each.cells))
                raise DslcError(
                    f"{self.path}, line {line}: this holds a zero byte, and is not text"
                )
            yield first_lines, columns

    def _rows(self, skipped: int, keeps_empty: bool) -> Iterator[Record]:
        """Each row, with a cell for each column.

        Empty rows between others are rows of gaps if it `keeps_empty`. A blank line is such a row
        only in a table of one column.
        """
        width, has_sound_quotes = len(self.names), False
        waiting: list[int] = []
        kept: list[int] = []
        left_out: list[int] = []
        with open_lines(self.path, self.encoding) as lines:
            for record in self.dialect.records(lines, skipped):
                if record.last_line > record.first_line and not has_sound_quotes:
                    has_sound_quotes = self._check_quotes()
                if record.is_empty:
                    if width == 1 or len(record.cells) > 1:
                        waiting.append(record.first_line)
                    continue
                if waiting:
                    (kept if keeps_empty else left_out).extend(waiting)
                    yield from (Record(at, at, [""] * width) for at in waiting if keeps_empty)
                    waiting = []
                yield record if len(record.cells) == width else self._fitted(record)
            # Editors leave blank lines at the end of a file, and they misplace no row.
            left_out += waiting if width > 1 or (waiting and record.cells) else []
        self._report(kept, "taken as gaps")
        self._report(left_out, "left out")

    def _report(self, lines: list[int], fate: str) -> None:
        if lines:
            count = "1 row is" if len(lines) == 1 else f"{len(lines):,} rows are"
            warn(f"{self.path}: {count} empty, and {fate}; the first is line {lines[0]}")

    def _fitted(self, record: Record) -> Record:
        width = len(self.names)
        if record.filled[-1] >= width or any(map(str.strip, self.names[len(record.cells) :])):
            raise self._wrong_width(record)
        if len(record.cells) < width and not any(self.names):
            raise self._wrong_width(record)
        return record._replace(cells=(record.cells + [""] * width)[:width])

    def _wrong_width(self, record: Record) -> DslcError:
        return DslcError(
            f"{self.path}, line {record.first_line}: this row has {len(record.cells)} cells, and "
            f"the {'header' if any(self.names) else 'first row'} (line {self.first_line}) has "
            f"{len(self.names)}; mend the row, or put quotes around cells that hold "
            f"{self.dialect.delimiter!r}"
        )

    def _check_quotes(self) -> bool:
        """A cell of several lines may be a quote that was left open, and has swallowed rows."""
        line = self.lines_above_rows
        with open_lines(self.path, self.encoding) as lines:
            try:
                for record in self.dialect.records(lines, line, strict=True):
                    line = record.last_line
            except csv.Error:
                raise DslcError(
                    f"{self.path}, line {line + 1}: a quote is left open; "
                    'write a " inside quotes as ""'
                ) from None
        return True


def find_layout(path: Path, settings: Settings, expected: Collection[str]) -> Layout:
    """`expected` are names that the header should hold, as far as any are known."""
    encoding = settings.encoding or find_encoding(path)
    skipped, names = settings.skip_rows or 0, set(map(folded, expected))
    with open_lines(path, encoding) as lines:
        sample = list(islice(lines, skipped + _SAMPLE_LINES))
        if any("\0" in line for line in sample[:1]):
            raise DslcError(f"{path} is not a text table; save it as CSV, or set data.encoding")
        longest = max(map(len, sample), default=1)
        sample = sample[: skipped + max(20, _SAMPLE_CHARACTERS // longest)]
        dialect = find_dialect(sample, skipped, settings.delimiter, names)
        records = dialect.sample(sample, skipped)
    if not records:
        raise DslcError(f"{path} is empty")
    top = 0 if settings.skip_rows is not None else _top_row(records, dialect, settings.header)
    first, below = records[top], records[top + 1 :]
    if len(first.cells) > MOST_COLUMNS:
        raise DslcError(f"{path} has over {MOST_COLUMNS:,} columns; save it as an .npy array")
    if top:
        what = "first row" if settings.header is False else "header"
        warn(f"{path}: the {what} is line {first.first_line}; what is above it is left out")
    if settings.header is False:
        unnamed = [""] * len(first.cells)
        return Layout(path, encoding, dialect, unnamed, first.first_line, first.first_line - 1)
    last = first
    if below and _RULE.fullmatch("".join(below[0].cells)):
        last, *below = below
    is_vouched_for = len(names) > 1 and names <= set(map(folded, first.cells))
    if settings.header is None and settings.skip_rows is None and not is_vouched_for:
        _check_header(path, first, below)
    header = _names(first, below, dialect)
    return Layout(path, encoding, dialect, header, first.first_line, last.last_line)


def _top_row(records: list[Record], dialect: Dialect, has_header: bool | None) -> int:
    if has_header is not False and dialect.delimiter != " ":
        return first_full_row(records)
    # A title's words fill any number of cells, and a row of data may have any number of gaps.
    width, _ = usual_width(records)
    top = next(place for place, record in enumerate(records) if len(record.cells) == width)
    if top and has_header is not False and holds_values(records[top], records[top + 1 :]):
        is_set_apart = records[top - 1].last_line + 1 < records[top].first_line
        return top if is_set_apart and len(records[top - 1].cells) != width - 1 else top - 1
    return top


def _check_header(path: Path, first: Record, below: list[Record]) -> None:
    where = f"{path}, line {first.first_line}"
    if holds_values(first, below):
        raise MissingHeaderError(where, first.cells)
    if len(first.cells) > 1 and repeats_below(first, below):
        doubt = "these names are values below too, so the header may be missing"
        warn(f"{where}: {doubt}; {_HEADER_WAYS_OUT}")


def _names(header: Record, below: list[Record], dialect: Dialect) -> list[str]:
    width, count = usual_width(below)
    names = header.cells
    if names[0] == "#" and len(names) == width + 1:  # as NumPy writes it
        return names[1:]
    # R and pandas write no name above their row labels.
    labels = {record.cells[0] for record in below if record.filled[-1] == len(names)}
    if dialect.delimiter in " \t" and len(names) == width - 1 and len(labels) == count:
        return ["", *names]
    return names
