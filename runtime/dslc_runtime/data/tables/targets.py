"""Reading a table's targets and masks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dslc_runtime.data.arrays import check_class_count
from dslc_runtime.data.request import TARGET, Need, Request
from dslc_runtime.data.spelling import folded, marks_fitting, number_of
from dslc_runtime.data.tables.categories import places_in, values_in
from dslc_runtime.data.tables.numbers import only_numbers, read_numbers
from dslc_runtime.data.tables.roles import Roles
from dslc_runtime.data.tables.sentinels import warn_of_sentinels
from dslc_runtime.data.tables.table import Cells, Table
from dslc_runtime.data.target import Target
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError
from dslc_runtime.problems import SpecError

_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def describe_target(table: Table, request: Request, roles: Roles) -> Target:
    """All of the target that is known before the rows are split."""
    need, columns = request.needs[TARGET], roles.columns[TARGET]
    own_type = "number" if need.kind == "values" else "category"
    for name in columns:
        if roles.types.get(name, own_type) != own_type:
            message = f"the loss takes {name!r} as a {own_type}; remove its type"
            raise SpecError.at(("data", "column_types", name), message)
    target = Target(need.kind, columns=columns)
    if need.kind == "values":
        usual = "standard" if need.required else "none"
        return replace(target, transform=request.settings.target_transform or usual)
    cells = table.column(columns[0])
    if need.kind == "binary" and (len(columns) > 1 or _holds_shares(cells)):
        return replace(target, count=2)
    if len(columns) > 1:
        message = "cross_entropy takes its classes from one column"
        raise SpecError.at(("data", "columns", TARGET), message)
    names = values_in(*cells.coded(), cells)
    check_class_count(need, names)
    if _are_numbers(names):
        warn_of_sentinels(cells, cells.mapped(partial(number_of, mark=".")))
    return replace(target, count=len(names), names=names, label_dtype=_label_dtype(cells, names))


def read_entry(table: Table, columns: Sequence[str], need: Need, target: Target | None) -> Array:
    """Float64 of [rows, columns], with NaN for a gap. `target` is given for the target alone."""
    return np.stack([_read(table.column(name), need, target) for name in columns], 1)


def _read(cells: Cells, need: Need, target: Target | None) -> Array:
    if target and target.names:
        texts, codes = cells.coded()
        places = places_in(target.names, texts)[codes]
        if (unseen := (places < 0) & (codes >= 0)).any():
            raise DslcError(f"{cells.describe(unseen)} is a class that the training table lacks")
        return np.where(codes < 0, np.nan, places)
    values = read_numbers(cells)
    if need.kind in ("binary", "mask") and np.isinf(values).any():
        texts, codes = cells.coded()
        truths = np.array([*(_TRUTHS.get(folded(text), np.inf) for text in texts), np.nan])
        values = np.where(np.isinf(values), truths[codes], values)
    values = only_numbers(cells, values)
    is_fraction = values % 1 > 0
    faults = {
        "binary": ((values < 0) | (values > 1), "is not between 0 and 1"),
        "mask": ((values < 0) | (values > 1) | is_fraction, "is not true or false"),
        "weights": (~(values >= 0), "is not a weight; write a number from 0 up"),
        "classes": ((values < 0) | is_fraction, "is not the number of a class"),
        "values": (
            (values <= -1) & (target is not None and target.transform == "log1p"),
            "is too low for log1p",
        ),
    }
    bad, why = faults[need.kind]
    if bad.any():
        raise DslcError(f"{cells.describe(bad)} {why}")
    return values


def _holds_shares(cells: Cells) -> bool:
    """Whether these are probabilities, and not the names of two classes."""
    values = read_numbers(cells)
    return bool(((values > 0) & (values < 1)).any() and not np.isinf(values).any())


def _are_numbers(names: Sequence[str]) -> bool:
    return all("." in marks_fitting(name) for name in names)


def _label_dtype(cells: Cells, names: Sequence[str]) -> str | None:
    """A frame or a Parquet file knows its labels' type. In a CSV file they are texts."""
    if cells.holds_bools:
        return "bool"
    if not (cells.holds_numbers and _are_numbers(names)):
        return None
    if not all(name.removeprefix("-").isdigit() for name in names):
        return "float64"
    return "int64" if int(names[-1]) < 2**63 else "uint64"
