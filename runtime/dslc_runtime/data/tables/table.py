"""A table whose columns can be queried one at a time, whatever file or frame it came from."""

import glob
import tempfile
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from dslc_runtime.data.messages import listed, reading, suggestion
from dslc_runtime.data.request import Settings, Source
from dslc_runtime.data.sources import is_path
from dslc_runtime.data.tables.layout import Layout, find_layout
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

_NUMBER_TYPES = (
    "tinyint",
    "smallint",
    "integer",
    "bigint",
    "hugeint",
    "float",
    "double",
    "decimal",
)
_SPACES = " \t\r\n\xa0\u202f\u3000"
_CELLS_IN_A_GROUP = 1_000_000


def literal(text: str) -> str:
    """Text as an SQL constant. Columns go by their place, so no name ever reaches SQL."""
    return "'" + text.replace("'", "''") + "'"


def folded(text: str) -> str:
    """What two spellings share when only case, width or spacing differs."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


class Cells:
    """One column. `raw` and `text` are SQL for a cell; `text` is trimmed, and NULL for a gap."""

    def __init__(self, table: "Table", place: int, type_name: str) -> None:
        self.table = table
        self.place = place
        self.name = table.names[place]
        self.holds_numbers = type_name.removeprefix("u") in _NUMBER_TYPES
        self.stored = f"c{place}"
        self.raw = f"c{place}::VARCHAR"
        self.trimmed = f"nfc_normalize(trim(coalesce({self.raw}, ''), {literal(_SPACES)}))"

    @property
    def text(self) -> str:
        gaps = ["", *self.table.settings.missing, *(["nan"] if self.holds_numbers else [])]
        listing = ", ".join(map(literal, gaps))
        return f"(CASE WHEN {self.trimmed} NOT IN ({listing}) THEN {self.trimmed} END)"

    def first(self, condition: str) -> str | None:
        """The text of the first cell that meets a condition."""
        found = self.table.query(f"SELECT {self.text} FROM rows WHERE {condition} LIMIT 1")
        return str(found[0][0]) if found else None

    def count_distinct(self) -> int:
        return int(self.table.query(f"SELECT count(DISTINCT {self.text}) FROM rows")[0][0])

    def coded(self) -> tuple[list[str], Array]:
        """The distinct texts, and each row's place among them, or -1 for a gap."""
        distinct = f"SELECT DISTINCT {self.text} AS t FROM rows WHERE t IS NOT NULL ORDER BY t"
        self.table.query(f"CREATE OR REPLACE TYPE texts AS ENUM ({distinct})")
        texts: list[str] = self.table.query("SELECT enum_range(NULL::texts)")[0][0]
        return texts, self.table.fetch(f"coalesce(enum_code({self.text}::texts)::INTEGER, -1)")

    def at(self, row: int) -> str:
        return str(self.table.query(f"SELECT {self.trimmed} FROM rows LIMIT 1 OFFSET {row}")[0][0])

    def describe(self, bad: Array) -> str:
        """Where the first of the `bad` rows is, and what it holds."""
        row = int(bad.argmax())
        return f"{self.table.place(row)}, column {self.name!r}: {self.at(row)[:60]!r}"


class Table:
    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        title: str,
        names: Sequence[str],
        settings: Settings,
        layout: Layout | None,
    ) -> None:
        self._connection = connection
        self.title, self.settings, self.layout = title, settings, layout
        self.rows = int(self.query("SELECT count(*) FROM rows")[0][0])
        if self.rows == 0:
            raise DslcError(f"{title} has a header and no rows")
        given = [unicodedata.normalize("NFC", name.strip()) for name in names]
        self.names = [name or f"column {place + 1}" for place, name in enumerate(given)]
        types = connection.view("rows").types
        every = [Cells(self, place, each.id) for place, each in enumerate(types)]
        # Spreadsheets often save columns that have neither a name nor a value.
        self.columns = [
            cells
            for cells, name in zip(every, given, strict=True)
            if name or cells.first(f"{cells.text} IS NOT NULL") is not None
        ]

    def query(self, sql: str) -> list[Any]:
        return self._connection.execute(sql).fetchall()

    def fetch(self, expression: str, where: str = "true") -> Array:
        """An expression's value on each row, in order. It must never be NULL."""
        found = self._connection.execute(f"SELECT {expression} AS v FROM rows WHERE {where}")
        return np.asarray(found.fetchnumpy()["v"])

    def matching(self, name: str) -> list[Cells]:
        exact = [cells for cells in self.columns if cells.name == name]
        return exact or [cells for cells in self.columns if folded(cells.name) == folded(name)]

    def column(self, name: str) -> Cells:
        found = self.matching(name)
        if not found:
            names = [cells.name for cells in self.columns]
            raise DslcError(f"{self.title} has no column {name!r}; {suggestion(name, names)}")
        if len(found) > 1:
            names = [cells.name for cells in found]
            raise DslcError(f"{self.title} has the columns {listed(names)}; rename all but one")
        return found[0]

    def place(self, row: int) -> str:
        if self.layout:
            return f"{self.title}, line {self.layout.line_of(row)}"
        return f"{self.title}, row {row + 1}"


@contextmanager
def open_table(source: Source, settings: Settings) -> Iterator[Table]:
    """A CSV, TSV or Parquet file, or a data frame."""
    title = str(source) if is_path(source) else "the data frame"
    with tempfile.TemporaryDirectory(prefix="dslc-") as scratch, _connect(scratch) as connection:
        try:
            layout = None
            if not is_path(source):
                connection.register("source", source)
                names = [str(name) for name in source.columns]
            elif (suffix := Path(source).suffix.lower()) == ".parquet":
                with reading(Path(source)):
                    Path(source).stat()
                names = _view_parquet(connection, Path(source))
            elif suffix in (".xls", ".xlsx", ".ods"):
                raise DslcError(f"{source} is a workbook; save its sheet as CSV")
            else:
                layout = find_layout(Path(source), settings)
                _view_parquet(connection, _to_parquet(connection, layout, Path(scratch)))
                names = layout.header.cells
            connection.execute(f"CREATE VIEW rows({_by_place(names)}) AS FROM source")
            yield Table(connection, title, names, settings, layout)
        except duckdb.Error as error:
            raise DslcError(f"cannot read {title}: {str(error).splitlines()[0]}") from error


def _connect(scratch: str) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": scratch,
        }
    )
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    connection.execute("SET enable_external_file_cache = false")
    return connection


def _by_place(names: Sequence[str]) -> str:
    return ", ".join(f"c{place}" for place in range(len(names)))


def _file(path: Path) -> str:
    """Absolute, so that it is never taken for a URL; escaped, so that it is never a pattern."""
    return literal(glob.escape(str(path.absolute())))


def _view_parquet(connection: duckdb.DuckDBPyConnection, path: Path) -> list[str]:
    reader = f"read_parquet({_file(path)}, hive_partitioning = false)"
    connection.execute(f"CREATE VIEW source AS FROM {reader}")
    return list(connection.view("source").columns)


def _to_parquet(connection: duckdb.DuckDBPyConnection, layout: Layout, scratch: Path) -> Path:
    """Parse the text once, guessing nothing, into a file whose columns can be read alone."""
    rows, columns = scratch / "rows.csv", scratch / "columns.parquet"
    layout.copy_rows(rows)
    width = len(layout.header.cells)
    types = ", ".join(f"'c{place}': 'VARCHAR'" for place in range(width))
    reader = (
        f"read_csv({_file(rows)}, columns = {{{types}}}, delim = {literal(layout.delimiter)}, "
        "quote = '\"', escape = '\"', header = false, auto_detect = false, strict_mode = true, "
        "hive_partitioning = false)"
    )
    group = max(2048, _CELLS_IN_A_GROUP // width)
    options = f"FORMAT parquet, COMPRESSION uncompressed, ROW_GROUP_SIZE {group}"
    try:
        connection.execute(f"COPY (FROM {reader}) TO {literal(str(columns))} ({options})")
    except duckdb.InvalidInputException:
        if fault := layout.first_fault():
            raise DslcError(f"{layout.path}, {fault}") from None
        raise
    rows.unlink()
    return columns
