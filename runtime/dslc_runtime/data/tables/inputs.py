"""Fitting a table's inputs to its training rows, and encoding the inputs of any table."""

from collections.abc import Mapping, MutableMapping
from dataclasses import replace

import numpy as np

from dslc_runtime.data.column import Column
from dslc_runtime.data.expansion import Expansion, Windows
from dslc_runtime.data.preprocessing import PreparedInput
from dslc_runtime.data.request import Input, Request
from dslc_runtime.data.scaling import fit_scaling, fixed_scaling
from dslc_runtime.data.shapes import fitted_shape
from dslc_runtime.data.split import Entry
from dslc_runtime.data.tables.features import (
    Windowing,
    encode_column,
    feature_dtype,
    fit_column,
    scaled_columns,
    side_by_side,
)
from dslc_runtime.data.tables.guessing import guess_type, refusal
from dslc_runtime.data.tables.ngrams import NGrams
from dslc_runtime.data.tables.roles import Roles
from dslc_runtime.data.tables.table import Table
from dslc_runtime.data.tables.texts import fit_texts
from dslc_runtime.data.target import sorted_names
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, listed
from dslc_runtime.problems import Findings, SpecError, within


def fit_inputs(
    table: Table, request: Request, roles: Roles, rows: Array, windowing: Windowing | None
) -> tuple[dict[str, PreparedInput], dict[str, Array]]:
    """Each input's preprocessing, and what it stores of all rows of the training table."""
    texts = fit_texts(table, request, roles, rows)
    vocabularies = _vocabularies(table, request, roles, rows)
    places = windowing.scaler.timeline.places[rows] if windowing else rows
    prepared, matrices = {}, {}
    for index, declared in enumerate(request.inputs):
        name, names = declared.name, roles.columns[declared.name]
        if name in texts:
            prepared[name], matrices[name] = texts[name], encode_input(table, texts[name], None)
        elif declared.vocabulary:
            values = vocabularies[declared.vocabulary]
            columns = [Column(column, "vocabulary", values) for column in names]
            prepared[name] = PreparedInput(declared, declared.dtype, columns=columns)
            matrices[name] = encode_input(table, prepared[name], windowing)
        else:
            columns, matrix = _fit_columns(table, declared, roles, rows, windowing)
            dtype = feature_dtype(columns, declared.dtype)
            unscaled = PreparedInput(declared, dtype, columns=columns)
            with within("inputs", index, "normalize"):
                prepared[name], matrices[name] = _with_scaling(unscaled, matrix, places), matrix
    return prepared, matrices


def encode_input(table: Table, prepared: PreparedInput, windowing: Windowing | None) -> Array:
    dtype = prepared.declared.dtype
    blocks = [encode_column(table, column, dtype, windowing) for column in prepared.columns]
    return side_by_side(blocks, prepared.columns, dtype)


def expansion_of(prepared: PreparedInput, matrix: Array, windows: Windows | None) -> Expansion:
    features = len(prepared.one_hots.codes) if prepared.one_hots else matrix.shape[1]
    shape = (windows.length, features) if windows else (features,)
    return Expansion(shape, np.dtype(prepared.dtype), windows, prepared.one_hots)


def input_entry(
    prepared: PreparedInput, matrix: Array, windows: Windows | None, sizes: MutableMapping[str, int]
) -> Entry:
    """In its declared shape, whose names are added to `sizes`."""
    declared = prepared.declared
    if declared.vocabulary:
        first = prepared.columns[0]
        known = NGrams(**first.ngrams).hashes if first.ngrams else first.values
        sizes[declared.vocabulary] = len(known) + 1
    expansion = expansion_of(prepared, matrix, windows) if windows or prepared.one_hots else None
    entry = Entry(matrix, np.dtype(declared.dtype), True, prepared.scaling, expansion)
    try:
        shape = fitted_shape(entry.shape, declared.shape, sizes, f"input {declared.name!r}")
    except DslcError as error:
        raise DslcError(
            f"{error}; the columns {listed(each.name for each in prepared.columns)} make "
            f'{entry.shape[-1]} features; a name in the shape, such as "features", fits any'
        ) from None
    return entry.reshaped(shape)


def _vocabularies(
    table: Table, request: Request, roles: Roles, rows: Array
) -> dict[str, list[str]]:
    """Inputs that name the same vocabulary share it."""
    seen: dict[str, set[str]] = {}
    for declared in request.inputs:
        if not declared.vocabulary:
            continue
        for name in roles.columns[declared.name]:
            if roles.types.get(name) == "text":
                continue
            if roles.types.get(name, "category") != "category":
                message = "this column feeds a vocabulary; remove its type"
                raise SpecError.at(("data", "column_types", name), message)
            texts, codes = table.column(name).coded()
            found = (texts[code] for code in np.unique(codes[rows]) if code >= 0)
            seen.setdefault(declared.vocabulary, set()).update(found)
    return {name: sorted_names(values) for name, values in seen.items()}


def _fit_columns(
    table: Table, declared: Input, roles: Roles, rows: Array, windowing: Windowing | None
) -> tuple[list[Column], Array]:
    names = roles.columns[declared.name]
    columns, blocks = [], []
    if windowing and not (declared.holds_floats and is_measured(declared)):
        windowing = replace(windowing, scales_by_series=False)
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
                column, block = fit_column(cells, kind, rows, declared, numbers, windowing)
                columns.append(column)
                blocks.append(block)
    matrix = side_by_side(blocks, columns, declared.dtype)
    if not any(column.features for column in columns):
        raise DslcError(f"{table.title}: the training rows have no values in {listed(names)}")
    return columns, matrix


def is_measured(declared: Input) -> bool:
    return declared.normalize in (None, "standard", "robust", "minmax")


def _with_scaling(prepared: PreparedInput, matrix: Array, rows: Array) -> PreparedInput:
    declared = prepared.declared
    method = declared.normalize or "standard"
    if method == "none" or not declared.holds_floats:
        return prepared
    if isinstance(method, Mapping):
        fixed = fixed_scaling(method, (1, sum(each.features for each in prepared.columns)), 1)
        mean, scale = fixed.mean, fixed.scale
    else:
        measured, scaled = fit_scaling(method, matrix, rows, 1), scaled_columns(prepared.columns)
        mean, scale = np.where(scaled, measured.mean, 0), np.where(scaled, measured.scale, 1)
        if prepared.one_hots:
            mean, scale = mean[prepared.one_hots.columns], scale[prepared.one_hots.columns]
    # The features are the last axis, but for any axes of size 1 that the shape adds.
    after = next(place for place, size in enumerate(reversed(declared.shape)) if size != 1)
    shape = (-1,) + (1,) * after if mean.size > 1 else ()
    return replace(prepared, mean=mean.reshape(shape).tolist(), scale=scale.reshape(shape).tolist())
