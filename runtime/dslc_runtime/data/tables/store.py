"""Getting a table into DuckDB, in a form whose columns can be read alone."""

import glob
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection as Connection

from dslc_runtime.data.messages import reading
from dslc_runtime.data.request import Settings, Source
from dslc_runtime.data.sources import is_path
from dslc_runtime.data.tables.layout import Layout, find_layout
from dslc_runtime.errors import DslcError

_COLUMNS_IN_A_BAND = 48
_CELLS_IN_A_GROUP = 1_000_000


@dataclass(frozen=True)
class StoredColumn:
    """In SQL a column goes by its place, so the table's own names never get there."""

    name: str
    view: str
    column: str
    type_name: str


@dataclass(frozen=True)
class Store:
    connection: Connection
    columns: Sequence[StoredColumn]
    layout: Layout | None  # of a text file


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@contextmanager
def open_store(source: Source, settings: Settings) -> Iterator[Store]:
    with tempfile.TemporaryDirectory(prefix="dslc-") as scratch, _connect(scratch) as connection:
        layout = None
        if not is_path(source):
            connection.register("frame", source)
            names, relation = [str(name) for name in source.columns], "frame"
        elif (suffix := Path(source).suffix.lower()) == ".parquet":
            with reading(Path(source)):
                Path(source).stat()
            relation = _parquet(Path(source))
            names = list(connection.sql(f"FROM {relation}").columns)
        elif suffix in (".xls", ".xlsx", ".ods"):
            raise DslcError(f"{source} is a workbook; save its sheet as CSV")
        else:
            layout = find_layout(Path(source), settings)
            names, relation = layout.header.cells, _parse(connection, layout, Path(scratch))
        yield Store(connection, _in_bands(connection, relation, names, Path(scratch)), layout)


def _connect(scratch: str) -> Connection:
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


def _parse(connection: Connection, layout: Layout, scratch: Path) -> str:
    """Parse the text once, guessing nothing."""
    rows, width = scratch / "rows.csv", len(layout.header.cells)
    layout.copy_rows(rows)
    types = ", ".join(f"'c{place}': 'VARCHAR'" for place in range(width))
    reader = (
        f"read_csv({_file(rows)}, columns = {{{types}}}, delim = {literal(layout.delimiter)}, "
        "quote = '\"', escape = '\"', header = false, auto_detect = false, strict_mode = true, "
        "hive_partitioning = false)"
    )
    try:
        relation = _saved(connection, f"FROM {reader}", width, scratch / "rows.parquet")
    except duckdb.InvalidInputException:
        if fault := layout.first_fault():
            raise DslcError(f"{layout.path}, {fault}") from None
        raise
    rows.unlink()
    return relation


def _in_bands(
    connection: Connection, relation: str, names: Sequence[str], scratch: Path
) -> list[StoredColumn]:
    """Planning a query takes time for each column of its file, so a wide table is cut up."""
    places = [f"c{place}" for place in range(len(names))]
    connection.execute(f"CREATE VIEW source({', '.join(places)}) AS FROM {relation}")
    columns = []
    for start in range(0, len(names), _COLUMNS_IN_A_BAND):
        band, view = slice(start, start + _COLUMNS_IN_A_BAND), f"band{start}"
        query = f"SELECT {', '.join(places[band])} FROM source"
        if len(names) > _COLUMNS_IN_A_BAND:
            file = scratch / f"{view}.parquet"
            query = f"FROM {_saved(connection, query, _COLUMNS_IN_A_BAND, file)}"
        connection.execute(f"CREATE VIEW {view} AS {query}")
        described = zip(names[band], places[band], connection.view(view).types, strict=True)
        columns += [StoredColumn(name, view, place, kind.id) for name, place, kind in described]
    return columns


def _saved(connection: Connection, query: str, width: int, file: Path) -> str:
    group = max(2048, _CELLS_IN_A_GROUP // width)
    options = f"FORMAT parquet, COMPRESSION uncompressed, ROW_GROUP_SIZE {group}"
    connection.execute(f"COPY ({query}) TO {literal(str(file))} ({options})")
    return _parquet(file)


def _parquet(path: Path) -> str:
    return f"read_parquet({_file(path)}, hive_partitioning = false)"


def _file(path: Path) -> str:
    """Absolute, so that it is never taken for a URL; escaped, so that it is never a pattern."""
    return literal(glob.escape(str(path.absolute())))
