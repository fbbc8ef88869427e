"""Parquet files and Arrow tables, which DuckDB reads."""

import glob
import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import partial
from pathlib import Path

import duckdb
import numpy as np

from dslc_runtime.data.messages import reading
from dslc_runtime.data.request import Source
from dslc_runtime.data.sources import is_path
from dslc_runtime.data.tables.frames import ValueColumn, Values
from dslc_runtime.data.tables.store import Spool, Store
from dslc_runtime.errors import DslcError

_CELLS_IN_A_BAND = 1_000_000
_NUMPY_TYPES = ("boolean", "tinyint", "smallint", "integer", "bigint", "float", "double")
_LONG_TYPES = ("hugeint", "decimal")
_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}


@contextmanager
def open_with_duckdb(source: Source, title: str, spool: Spool) -> Iterator[Store]:
    try:
        with duckdb.connect(config=_CONFIG) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            connection.execute("SET enable_external_file_cache = false")
            index_names: list[str] = []
            if is_path(source):
                with reading(path := Path(source)):
                    path.stat()
                # Absolute, so that it is never taken for a URL; escaped, so that it is no pattern.
                file = glob.escape(str(path.absolute()))
                relation = connection.read_parquet(file, hive_partitioning=False)
                index_names = _index_names(connection, file)
            else:
                connection.register("frame", source)
                relation = connection.view("frame")
            bands = _Bands(relation, spool)
            places = range(len(relation.columns))
            columns = [ValueColumn(partial(bands.column, place)) for place in places]
            yield Store(relation.columns, columns, bands.rows, index_names)
    except (duckdb.Error, RuntimeError) as error:
        # DuckDB wraps what a signal raises during a query.
        if isinstance(signal := error.__context__, BaseException) and not isinstance(
            signal, Exception
        ):
            raise signal from None
        if not isinstance(error, duckdb.Error):
            raise
        raise DslcError(f"cannot read {title}: {str(error).splitlines()[0]}") from error


def _index_names(connection: duckdb.DuckDBPyConnection, file: str) -> list[str]:
    query = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'pandas'::BLOB"
    for (metadata,) in connection.execute(query, [file]).fetchall():
        with suppress(ValueError, LookupError, TypeError):
            return [each for each in json.loads(metadata)["index_columns"] if isinstance(each, str)]
    return []


class _Bands:
    """Planning a query takes time for each column of the file, so one query fetches many."""

    def __init__(self, relation: duckdb.DuckDBPyRelation, spool: Spool) -> None:
        self._relation, self._spool = relation, spool
        self._types = [each.id.removeprefix("u") for each in relation.types]
        self._spans: dict[int, tuple[int, int]] = {}
        self.rows: int = relation.aggregate("count(*)").fetchall()[0][0]

    def column(self, place: int) -> Values:
        if place not in self._spans:
            width = max(1, _CELLS_IN_A_BAND // self.rows)
            self._fetch(range(len(self._types))[place - place % width :][:width])
        values: Values = pickle.loads(self._spool.read(*self._spans[place]))
        return values

    def _fetch(self, places: range) -> None:
        """A column goes by its place, so the table's own names never get into SQL."""
        casts = ("" if self._types[place] in _NUMPY_TYPES else "::VARCHAR" for place in places)
        listing = (f"#{at + 1}{cast} AS c{at}" for at, cast in zip(places, casts, strict=True))
        fetched = self._relation.project(", ".join(listing)).fetchnumpy()
        for place in places:
            found = np.ma.asarray(fetched.pop(f"c{place}"))
            values: Values
            if self._types[place] in _LONG_TYPES:
                values = [each and Decimal(each) for each in found.tolist()]
            elif found.dtype.kind == "f":
                values = found.filled(np.nan)
            else:
                values = found.tolist() if np.ma.is_masked(found) else found.data
            start = self._spool.append(data := pickle.dumps(values))
            self._spans[place] = start, start + len(data)
