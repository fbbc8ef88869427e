"""Where the table lies in a CSV or TSV file: its encoding, its delimiter and its header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from dslc_runtime.data.messages import reading, warn
from dslc_runtime.data.request import Settings
from dslc_runtime.data.text import find_encoding
from dslc_runtime.errors import DslcError

MOST_COLUMNS = 20_000

_DELIMITERS = ("\t", ";", "|", ",")  # of two that fit equally, the earlier is rarer inside cells
_NO_DELIMITER = "\x1f"  # for a table of one column
_SAMPLE_LINES = 200
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Record:
    first_line: int  # counted from 1
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> list[int]:
        return [place for place, cell in enumerate(self.cells) if cell.strip()]


@dataclass(frozen=True)
class Layout:
    path: Path
    encoding: str
    delimiter: str
    header: Record

    def copy_rows(self, destination: Path) -> None:
        """Write the lines below the header as DuckDB reads them best: UTF-8, LF, none blank."""
        with _lines(self.path, self.encoding) as lines:
            rows = islice(lines, self.header.last_line, None)
            with destination.open("w", encoding="utf-8", newline="\n") as copy:
                copy.writelines(line for line in rows if not _is_blank(line, self.delimiter))

    def line_of(self, row: int) -> int:
        with _lines(self.path, self.encoding) as lines:
            records = _records(lines, self.delimiter, self.header.last_line)
            return next(islice(records, row, None), self.header).first_line

    def first_fault(self) -> str | None:
        """Why DuckDB refused the rows, in terms of this file's own lines."""
        width, line = len(self.header.cells), self.header.last_line
        with _lines(self.path, self.encoding) as lines:
            try:
                for record in _records(lines, self.delimiter, line, strict=True):
                    line = record.last_line
                    if len(record.cells) < width or max(record.filled, default=0) >= width:
                        return (
                            f"line {record.first_line}: this row has {len(record.cells)} cells, "
                            f"and the header (line {self.header.first_line}) has {width}; mend "
                            f"the row, or put quotes around cells that hold {self.delimiter!r}"
                        )
            except csv.Error:
                return f'line {line + 1}: a quote is left open; write a " inside quotes as ""'
        return None


def find_layout(path: Path, settings: Settings) -> Layout:
    encoding = settings.encoding or find_encoding(path)
    skipped = settings.skip_rows or 0
    with _lines(path, encoding) as lines:
        sample = list(islice(lines, skipped + _SAMPLE_LINES))
        if any("\0" in line for line in sample[:1]):
            raise DslcError(f"{path} is not a text table; save it as CSV, or set data.encoding")
        delimiter = settings.delimiter or _find_delimiter(sample, skipped)
        records = list(_records(sample, delimiter, skipped))
    if not records:
        raise DslcError(f"{path} is empty")
    header = records[0] if settings.skip_rows is not None else _find_header(path, records)
    if len(header.cells) > MOST_COLUMNS:
        raise DslcError(f"{path} has over {MOST_COLUMNS:,} columns; save it as an .npy array")
    return Layout(path, encoding, delimiter, header)


@contextmanager
def _lines(path: Path, encoding: str) -> Iterator[Iterator[str]]:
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


def _is_blank(line: str, delimiter: str) -> bool:
    rest = line.lstrip(f" \xa0\t\n\x1a{delimiter}")
    if rest.startswith('""'):  # empty cells, each in quotes
        return all(cell.strip() in ("", '""') for cell in rest.split(delimiter))
    return not rest


def _records(
    lines: Iterable[str], delimiter: str, skipped: int, strict: bool = False
) -> Iterator[Record]:
    kept = ("\n" if _is_blank(line, delimiter) else line for line in islice(lines, skipped, None))
    reader = csv.reader(kept, delimiter=delimiter, skipinitialspace=True, strict=strict)
    previous = skipped
    for cells in reader:
        last = skipped + reader.line_num
        if cells:
            yield Record(previous + 1, last, cells)
        previous = last


def _find_delimiter(sample: list[str], skipped: int) -> str:
    """The one that cuts the most lines into the same number of cells."""
    best, most = _NO_DELIMITER, 0
    for delimiter in _DELIMITERS:
        try:
            records = list(_records(sample, delimiter, skipped))
        except csv.Error:  # whole lines are too long for one cell
            continue
        widths = Counter(len(record.cells) for record in records)
        width, lines = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
        if width > 1 and lines > most and not _is_one_column_of_decimals(records):
            best, most = delimiter, lines
    return best


def _is_one_column_of_decimals(records: list[Record]) -> bool:
    """Commas would make `price`, `1,5`, `2,5` a title above two columns with no header."""
    rows = [",".join(record.cells) for record in records[1:] if len(record.cells) > 1]
    return len(records[0].cells) == 1 and all(_NUMBER.fullmatch(row) for row in rows)


def _find_header(path: Path, records: list[Record]) -> Record:
    """The first row that names most columns. Titles above it fill few cells."""
    used = Counter(place for record in records for place in record.filled)
    columns = [place for place, count in used.items() if 2 * count >= len(records)]

    def names_most(record: Record) -> bool:
        is_beside_an_index = record.filled == [1] and len(columns) == 2
        return 2 * len(record.filled) > len(columns) or is_beside_an_index

    header = next(filter(names_most, records), records[0])
    names = [header.cells[place].strip() for place in header.filled]
    counts_from_0 = names == [str(place) for place in range(len(names))]
    if all(_NUMBER.fullmatch(name) for name in names) and not counts_from_0:
        raise DslcError(
            f"{path}, line {header.first_line}: these are numbers, and a header is needed; add a "
            f"row of names, or set data.skip_rows to {header.first_line - 1} if they are the names"
        )
    if header is not records[0]:
        warn(f"{path}: the header is line {header.first_line}; what is above it is left out")
    return header
