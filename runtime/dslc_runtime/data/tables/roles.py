"""Which columns of the training table go to which input, target or mask."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from dslc_runtime.data.framing import Framing, is_observed_mask
from dslc_runtime.data.request import TARGET, Request
from dslc_runtime.data.tables.guessing import guess_type
from dslc_runtime.data.tables.table import Table
from dslc_runtime.errors import did_you_mean, listed
from dslc_runtime.problems import Findings, Problem, SpecError

_COLUMNS = ("data", "columns")


@dataclass(frozen=True)
class Roles:
    """Columns go by the names that the table itself gives them."""

    columns: Mapping[str, Sequence[str]]  # by entry
    types: Mapping[str, str]  # those that the spec states


def assign_roles(table: Table, request: Request) -> Roles:
    settings = request.settings
    types, series, kept = {}, set(), set()
    with Findings() as findings:
        columns = _named_columns(table, request, findings)
        for name, kind in settings.column_types.items():
            with findings.within("data", "column_types", name):
                types[table.column(name).name] = kind
        for index, name in enumerate(settings.keep_columns):
            with findings.within("data", "keep_columns", index):
                kept.add(table.column(name).name)
        for key in ("time_column", "group_column"):
            with findings.within("data", key):
                if name := getattr(settings, key):
                    series.add(table.column(name).name)
    for each in request.inputs:
        if is_observed_mask(each.name, settings):
            columns.setdefault(each.name, columns[TARGET])
    named = {name for names in columns.values() for name in names}
    unassigned = [each.name for each in request.inputs if each.name not in columns]
    if len(unassigned) > 1:
        raise SpecError.at(_COLUMNS, f"must list the columns of the inputs {listed(unassigned)}")
    if unassigned:
        shared = set(columns.get(TARGET, []) if settings.window else ())
        taken = (named - shared) | (series - set(types))
        taken |= {name for name in kept - set(types) - shared if _names_rows(table, name)}
        rest = (cells.name for cells in table.columns if cells.name not in taken)
        # Looking each up refuses two columns of one name.
        columns[unassigned[0]] = [table.column(n).name for n in rest if types.get(n) != "ignore"]
    roles = Roles(columns, types)
    if problems := list(_conflicts(table, request, roles, named, series)):
        raise SpecError(problems)
    return roles


def _names_rows(table: Table, name: str) -> bool:
    """Such a column would be refused as a feature, so keeping it says what it is for."""
    return guess_type(table.column(name)).look in ("id", "index", "text")


def _named_columns(table: Table, request: Request, findings: Findings) -> dict[str, list[str]]:
    entries = [*(each.name for each in request.inputs), *request.needs]
    stated = request.settings.columns
    columns: dict[str, list[str]] = {}
    for entry, names in stated.items():
        path = (*_COLUMNS, entry)
        if entry not in entries:
            hint = did_you_mean(entry, entries)
            findings.add(path, f"{entry!r} is not an input, and no loss or metric uses it{hint}")
        found = columns[entry] = []
        for index, name in enumerate([names] if isinstance(names, str) else names):
            with findings.within(*path, index):
                found.append(table.column(name).name)
        if len(set(found)) < len(found):
            findings.add(path, "lists a column twice; remove one")
    for entry in (entry for entry in request.needs if entry not in stated):
        if table.matching(entry):
            columns[entry] = [table.column(entry).name]
        elif stated.keys() <= set(entries):  # or else it is the one that is misspelt
            choices = listed(cells.name for cells in table.columns)
            findings.add((*_COLUMNS, entry), f"set this to a column of {table.title}: {choices}")
    return columns


def _conflicts(
    table: Table, request: Request, roles: Roles, named: set[str], series: set[str]
) -> Iterator[Problem]:
    used = series.union(*roles.columns.values())
    for written, kind in request.settings.column_types.items():
        name, path = table.column(written).name, ("data", "column_types", written)
        if kind == "ignore" and name in named:
            yield Problem(path, f"ignores {name!r}, which data.columns uses; remove one of them")
        if kind != "ignore" and name not in used:
            yield Problem(path, f"nothing uses the column {name!r}; remove it")
    targets = set(roles.columns[TARGET] if TARGET in request.needs else ())
    framing = Framing.of(request.settings)
    for index, each in enumerate(request.inputs):
        columns, place = roles.columns[each.name], (*_COLUMNS, each.name)
        if not each.batched:
            message = 'this input reads a table, so its shape must start with "batch"'
            yield Problem(("inputs", index, "shape"), message)
        if not columns:
            yield Problem(place, f"{table.title} has no column left for input {each.name!r}")
        may_leak = framing is None or each.name in framing.ahead
        if may_leak and (leaked := [name for name in columns if name in targets]):
            yield Problem(place, f"{listed(leaked)} is both the target and an input")
