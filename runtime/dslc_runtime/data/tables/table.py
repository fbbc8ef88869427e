"""A table whose columns can be queried one at a time, whatever file or frame it came from."""

import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import duckdb
import numpy as np

from dslc_runtime.data.request import Settings, Source
from dslc_runtime.data.sources import is_path
from dslc_runtime.data.tables.store import Store, StoredColumn, literal, open_store
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, did_you_mean, listed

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


def folded(text: str) -> str:
    """What two spellings share when only case, width or spacing differs."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


class Cells:
    """One column. `value`, `raw`, `trimmed` and `text` are SQL for a cell of the view `view`."""

    def __init__(self, table: "Table", name: str, stored: StoredColumn) -> None:
        self.table, self.name = table, name
        self.holds_numbers = stored.type_name.removeprefix("u") in _NUMBER_TYPES
        self.holds_bools = stored.type_name == "boolean"
        self.view, self.value = stored.view, stored.column
        self.raw = f"{self.value}::VARCHAR"
        self.trimmed = f"nfc_normalize(trim(coalesce({self.raw}, ''), {literal(_SPACES)}))"

    @property
    def text(self) -> str:
        """NULL for a gap."""
        gaps = ["", *self.table.settings.missing, *(["nan"] if self.holds_numbers else [])]
        listing = ", ".join(map(literal, gaps))
        return f"(CASE WHEN {self.trimmed} NOT IN ({listing}) THEN {self.trimmed} END)"

    def fetch(self, expression: str, where: str = "true") -> Array:
        """An expression's value on each row, in order. It must never be NULL."""
        sql = f"SELECT {expression} AS v FROM {self.view} WHERE {where}"
        return np.asarray(self.table.connection.execute(sql).fetchnumpy()["v"])

    def first(self, condition: str) -> str | None:
        """The text of the first cell that meets a condition."""
        found = self.table.query(f"SELECT {self.text} FROM {self.view} WHERE {condition} LIMIT 1")
        return str(found[0][0]) if found else None

    def count_distinct(self) -> int:
        return int(self.fetch(f"count(DISTINCT {self.text})")[0])

    def coded(self) -> tuple[list[str], Array]:
        """The distinct texts, and each row's place among them, or -1 for a gap."""
        distinct = f"SELECT DISTINCT {self.text} AS t FROM {self.view} WHERE t IS NOT NULL"
        self.table.query(f"CREATE OR REPLACE TYPE texts AS ENUM ({distinct} ORDER BY t)")
        texts: list[str] = self.table.query("SELECT enum_range(NULL::texts)")[0][0]
        return texts, self.fetch(f"coalesce(enum_code({self.text}::texts)::INTEGER, -1)")

    def as_written(self) -> Array:
        """Each row's text, be it a gap or not."""
        return self.fetch(self.trimmed)

    def describe(self, bad: Array) -> str:
        """Where the first of the `bad` rows is, and what it holds."""
        row = int(bad.argmax())
        [(text,)] = self.table.query(f"SELECT {self.trimmed} FROM {self.view} LIMIT 1 OFFSET {row}")
        return f"{self.table.place(row)}, column {self.name!r}: {text[:60]!r}"


class Table:
    def __init__(self, title: str, store: Store, settings: Settings) -> None:
        self.title, self.settings = title, settings
        self.connection, self.layout = store.connection, store.layout
        self.rows = int(self.query(f"SELECT count(*) FROM {store.columns[0].view}")[0][0])
        if self.rows == 0:
            raise DslcError(f"{title} has a header and no rows")
        self.shown_mark: str | None = None  # the decimal mark, once it has been looked for
        self.columns: list[Cells] = []
        self._by_folded_name: dict[str, list[Cells]] = {}
        for number, stored in enumerate(store.columns, 1):
            name = unicodedata.normalize("NFC", stored.name.strip())
            cells = Cells(self, name or f"column {number}", stored)
            # Spreadsheets often save columns that have neither a name nor a value.
            if name or cells.first(f"{cells.text} IS NOT NULL") is not None:
                self.columns.append(cells)
                self._by_folded_name.setdefault(folded(cells.name), []).append(cells)

    def query(self, sql: str) -> list[Any]:
        return self.connection.execute(sql).fetchall()

    def matching(self, name: str) -> Sequence[Cells]:
        alike = self._by_folded_name.get(folded(name), [])
        return [cells for cells in alike if cells.name == name] or alike

    def column(self, name: str) -> Cells:
        found = self.matching(name)
        if not found:
            names = [cells.name for cells in self.columns]
            raise DslcError(f"{self.title} has no column {name!r}{did_you_mean(name, names)}")
        if len(found) > 1:
            names = [cells.name for cells in found]
            raise DslcError(f"{self.title} has the columns {listed(names)}; rename all but one")
        return found[0]

    def last_row(self) -> list[str]:
        """A trimmed text for each column."""
        texts: list[str] = []
        for view, band in groupby(self.columns, lambda cells: cells.view):
            listing = ", ".join(cells.trimmed for cells in band)
            last = f"(FROM {view} LIMIT 1 OFFSET {self.rows - 1})"
            texts += self.query(f"SELECT {listing} FROM {last}")[0]
        return texts

    def place(self, row: int) -> str:
        if self.layout:
            return f"{self.title}, line {self.layout.line_of(row)}"
        return f"{self.title}, row {row + 1}"


@contextmanager
def open_table(source: Source, settings: Settings) -> Iterator[Table]:
    """A CSV, TSV or Parquet file, or a data frame."""
    title = str(source) if is_path(source) else "the data frame"
    try:
        with open_store(source, settings) as store:
            yield Table(title, store, settings)
    except duckdb.Error as error:
        raise DslcError(f"cannot read {title}: {str(error).splitlines()[0]}") from error
