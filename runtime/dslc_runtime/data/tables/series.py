"""The order of a table's rows in time, and their groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dslc_runtime.data.request import Settings
from dslc_runtime.data.tables.dates import read_times
from dslc_runtime.data.tables.table import Table
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError


@dataclass(frozen=True)
class Series:
    """`times` and `groups` have a value for each row, or are None where rows have no such thing."""

    times: Array | None
    groups: Array | None  # places in `names`
    names: Sequence[str]  # the first is that of the rows with no group
    order: Array  # the rows by group, and then by time
    date_format: str | None = None  # if the times are dates


def read_series(table: Table, settings: Settings, date_format: str | None = None) -> Series:
    groups, names = None, [""]
    if settings.group_column:
        texts, codes = table.column(settings.group_column).coded()
        groups, names = codes + 1, ["", *texts]
    group_of = np.zeros(table.rows, np.int32) if groups is None else groups
    if not settings.time_column:
        order = np.argsort(group_of, kind="stable")
        return Series(_progress(group_of, order) if settings.window else None, groups, names, order)
    cells = table.column(settings.time_column)
    times, date_format = read_times(cells, date_format)
    if (gaps := np.isnan(times)).any():
        raise DslcError(f"{cells.describe(gaps)} is a gap, and every row needs its time")
    order = np.lexsort((times, group_of))
    repeats = np.zeros(table.rows, bool)
    repeats[order[1:]] = (np.diff(times[order]) == 0) & (np.diff(group_of[order]) == 0)
    if settings.window and repeats.any():
        raise DslcError(
            f"{cells.describe(repeats)} is the time of an earlier row too; remove one, or set "
            "data.group_column if the table holds several series"
        )
    return Series(times, groups, names, order, date_format)


def _progress(groups: Array, order: Array) -> Array:
    """With no time column, a row's time is how far through its own group it is."""
    sizes = np.bincount(groups)
    before = np.cumsum(sizes) - sizes
    times = np.empty(len(groups))
    times[order] = (np.arange(len(order)) - before[groups[order]] + 1) / sizes[groups[order]]
    return times
