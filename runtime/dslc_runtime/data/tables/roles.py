"""Which columns of the training table go to which input, target or mask."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dslc_runtime.data.messages import listed, suggestion
from dslc_runtime.data.request import TARGET, Request
from dslc_runtime.data.tables.table import Cells, Table
from dslc_runtime.errors import DslcError


@dataclass(frozen=True)
class Roles:
    """Columns go by the names that the table itself gives them."""

    columns: Mapping[str, Sequence[str]]  # by entry
    types: Mapping[str, str]  # those that the spec states


def assign_roles(table: Table, request: Request) -> Roles:
    settings = request.settings
    types = {table.column(name).name: kind for name, kind in settings.column_types.items()}
    columns = _named_columns(table, request)
    targets = columns.get(TARGET, [])
    named = {name for names in columns.values() for name in names}
    series = {table.column(n).name for n in (settings.time_column, settings.group_column) if n}

    unassigned = [each.name for each in request.inputs if each.name not in columns]
    if len(unassigned) > 1:
        raise DslcError(f"data.columns must list the columns of the inputs {listed(unassigned)}")
    if unassigned:
        taken = (named - set(targets if settings.window else ())) | (series - set(types))
        rest = [cells for cells in table.columns if cells.name not in taken]
        columns[unassigned[0]] = [
            _unique(cells) for cells in rest if types.get(cells.name) != "ignore"
        ]
        if not columns[unassigned[0]]:
            raise DslcError(f"{table.title} has no column left for input {unassigned[0]!r}")

    for name, kind in types.items():
        if kind == "ignore" and name in named:
            raise DslcError(f"data.columns uses {name!r}, and data.column_types ignores it")
        if kind != "ignore" and not unassigned and name not in named | series:
            raise DslcError(f"data.column_types: nothing uses the column {name!r}; remove it")
    for each in request.inputs:
        if not each.batched:
            raise DslcError(
                f'input {each.name!r} reads a table, so its shape must start with "batch"'
            )
        if not settings.window and (leaked := set(targets) & set(columns[each.name])):
            raise DslcError(f"data.columns: {listed(leaked)} is both the target and an input")
    return Roles(columns, types)


def _named_columns(table: Table, request: Request) -> dict[str, list[str]]:
    entries = [*(each.name for each in request.inputs), *request.needs]
    columns = {}
    for entry, names in request.settings.columns.items():
        if entry not in entries:
            raise DslcError(
                f"data.columns: {entry!r} is not an input, and no loss or metric uses it; "
                f"{suggestion(entry, entries)}"
            )
        found = [table.column(name).name for name in ([names] if isinstance(names, str) else names)]
        if len(set(found)) < len(found):
            raise DslcError(f"data.columns: {entry!r} lists a column twice")
        columns[entry] = found
    for entry in request.needs:
        if entry not in columns:
            if not table.matching(entry):
                names = listed(cells.name for cells in table.columns)
                raise DslcError(f"set data.columns.{entry} to a column of {table.title}: {names}")
            columns[entry] = [table.column(entry).name]
    return columns


def _unique(cells: Cells) -> str:
    return cells.table.column(cells.name).name
