"""Fitting a table's inputs to its training rows, and encoding the inputs of any table."""

from collections.abc import Mapping, MutableMapping
from dataclasses import replace

import numpy as np

from dslc_runtime.data.preprocessing import Column, PreparedInput
from dslc_runtime.data.request import Input, Request
from dslc_runtime.data.scaling import fit_scaling, fixed_scaling
from dslc_runtime.data.shapes import fit_shape
from dslc_runtime.data.tables.features import (
    encode_column,
    fit_column,
    scaled_features,
    side_by_side,
)
from dslc_runtime.data.tables.guessing import guess_type, refusal
from dslc_runtime.data.tables.roles import Roles
from dslc_runtime.data.tables.table import Table
from dslc_runtime.data.target import sorted_names
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, listed
from dslc_runtime.problems import Findings, SpecError, within


def fit_inputs(
    table: Table, request: Request, roles: Roles, rows: Array
) -> tuple[dict[str, PreparedInput], dict[str, Array]]:
    """Each input's preprocessing, and its features on all rows of the training table."""
    vocabularies = _vocabularies(table, request, roles, rows)
    prepared, matrices = {}, {}
    for index, declared in enumerate(request.inputs):
        name, names = declared.name, roles.columns[declared.name]
        if declared.vocabulary:
            values = vocabularies[declared.vocabulary]
            columns = [Column(column, "vocabulary", values) for column in names]
            prepared[name] = PreparedInput(declared, declared.dtype, columns=columns)
            matrices[name] = encode_input(table, prepared[name])
        else:
            columns, matrix = _fit_columns(table, declared, roles, rows)
            unscaled = PreparedInput(declared, matrix.dtype.name, columns=columns)
            with within("inputs", index, "normalize"):
                prepared[name], matrices[name] = _with_scaling(unscaled, matrix, rows), matrix
    return prepared, matrices


def encode_input(table: Table, prepared: PreparedInput) -> Array:
    dtype = prepared.declared.dtype
    blocks = [encode_column(table, column, dtype) for column in prepared.columns]
    return side_by_side(blocks, prepared.columns, dtype)


def shape_input(values: Array, prepared: PreparedInput, sizes: MutableMapping[str, int]) -> Array:
    declared = prepared.declared
    if declared.vocabulary:
        sizes[declared.vocabulary] = len(prepared.columns[0].values) + 1
    try:
        return fit_shape(values, declared.shape, sizes, f"input {declared.name!r}")
    except DslcError as error:
        raise DslcError(
            f"{error}; the columns {listed(each.name for each in prepared.columns)} make "
            f'{values.shape[-1]} features; a name in the shape, such as "features", fits any'
        ) from None


def _vocabularies(
    table: Table, request: Request, roles: Roles, rows: Array
) -> dict[str, list[str]]:
    """Inputs that name the same vocabulary share it."""
    seen: dict[str, set[str]] = {}
    for declared in request.inputs:
        if not declared.vocabulary:
            continue
        for name in roles.columns[declared.name]:
            if roles.types.get(name, "category") != "category":
                message = "this column feeds a vocabulary; remove its type"
                raise SpecError.at(("data", "column_types", name), message)
            texts, codes = table.column(name).coded()
            found = (texts[code] for code in np.unique(codes[rows]) if code >= 0)
            seen.setdefault(declared.vocabulary, set()).update(found)
    return {name: sorted_names(values) for name, values in seen.items()}


def _fit_columns(
    table: Table, declared: Input, roles: Roles, rows: Array
) -> tuple[list[Column], Array]:
    names = roles.columns[declared.name]
    columns, blocks = [], []
    with Findings() as findings:
        for name in names:
            cells, numbers = table.column(name), None
            kind = roles.types.get(name, None if declared.holds_floats else "number")
            with findings.within("data", "train"):
                if kind is None:
                    guess = guess_type(cells, may_count_rows=len(names) > 1)
                    if guess.reason:
                        raise DslcError(refusal(guess))
                    kind, numbers = guess.look, guess.numbers
                column, block = fit_column(cells, kind, rows, declared.dtype, numbers)
                columns.append(column)
                blocks.append(block)
    matrix = side_by_side(blocks, columns, declared.dtype)
    if matrix.size == 0:
        raise DslcError(f"{table.title}: the training rows have no values in {listed(names)}")
    return columns, matrix


def _with_scaling(prepared: PreparedInput, matrix: Array, rows: Array) -> PreparedInput:
    declared = prepared.declared
    method = declared.normalize or "standard"
    if method == "none" or not declared.holds_floats:
        return prepared
    if isinstance(method, Mapping):
        fixed = fixed_scaling(method, matrix.shape, 1)
        mean, scale = fixed.mean, fixed.scale
    else:
        measured, scaled = fit_scaling(method, matrix, rows, 1), scaled_features(prepared.columns)
        mean, scale = np.where(scaled, measured.mean, 0), np.where(scaled, measured.scale, 1)
    # The features are the last axis, but for any axes of size 1 that the shape adds.
    after = next(place for place, size in enumerate(reversed(declared.shape)) if size != 1)
    shape = (-1,) + (1,) * after if mean.size > 1 else ()
    return replace(prepared, mean=mean.reshape(shape).tolist(), scale=scale.reshape(shape).tolist())
