"""Columns of free text. An input with a vocabulary takes their n-grams, and another the weights."""

from dataclasses import asdict

import numpy as np

from dslc_runtime.data.column import Column
from dslc_runtime.data.preprocessing import PreparedInput
from dslc_runtime.data.request import Input, Request
from dslc_runtime.data.storage import allocate
from dslc_runtime.data.tables.ngrams import NGrams
from dslc_runtime.data.tables.roles import Roles
from dslc_runtime.data.tables.table import Cells, Table
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError
from dslc_runtime.problems import Findings, OptionError, SpecError, within


def fit_texts(
    table: Table, request: Request, roles: Roles, rows: Array
) -> dict[str, PreparedInput]:
    """Each input that a `text` column feeds."""
    options, prepared = _options(table, request, roles), {}
    for name in (name for name, kind in roles.types.items() if kind == "text"):
        fed = [each for each in request.inputs if name in roles.columns[each.name]]
        with within("data", "column_types", name):
            _check_inputs(name, fed, request, roles)
            ngrams = asdict(_fitted(table.column(name), options.get(name, NGrams()), rows))
        for each in fed:
            column = Column(name, "ngrams" if each.vocabulary else "ngram_weights", ngrams=ngrams)
            prepared[each.name] = PreparedInput(each, each.dtype, columns=[column])
    return prepared


def encode_text(cells: Cells, column: Column) -> Array:
    """A gap is an empty bag."""
    assert column.ngrams
    if cells.bags is None:
        texts, codes = cells.coded()
        cells.bags = (*NGrams(**column.ngrams).bags([*texts, ""]), codes)
    indices, weights, codes = cells.bags
    bags = indices if column.kind == "ngrams" else weights
    return np.take(bags, codes, 0, allocate((len(codes), bags.shape[1]), bags.dtype), "wrap")


def _options(table: Table, request: Request, roles: Roles) -> dict[str, NGrams]:
    options = {}
    with Findings() as findings:
        for written, stated in request.settings.ngrams.items():
            with findings.within("data", "ngrams", written):
                if roles.types.get(name := table.column(written).name) != "text":
                    raise OptionError('applies only to a column of the type "text"')
                options[name] = NGrams(**stated)
    return options


def _check_inputs(name: str, fed: list[Input], request: Request, roles: Roles) -> None:
    if request.settings.window:
        raise OptionError("a window cannot hold texts; remove one of them")
    vocabularies = [each.vocabulary for each in request.inputs if each.vocabulary]
    if not any(each.vocabulary for each in fed) or any(
        len(roles.columns[each.name]) > 1 or not (each.vocabulary or each.holds_floats)
        for each in fed
    ):
        raise OptionError(
            f"a text needs an input of its own that has a `vocabulary`, and may have one of floats "
            f"for its weights; in data.columns, give each of them just {name!r}, as --init does"
        )
    for each in fed:
        place = ("inputs", request.inputs.index(each))
        if vocabularies.count(each.vocabulary or "") > 1:
            message = "a text's n-grams share no vocabulary; choose another name"
            raise SpecError.at((*place, "vocabulary"), message)
        if each.normalize not in (None, "none"):
            raise SpecError.at((*place, "normalize"), "a text's weights are scaled already")


def _fitted(cells: Cells, options: NGrams, rows: Array) -> NGrams:
    texts, codes = cells.coded()
    seen, repeats = np.unique(codes[rows], return_counts=True)
    texts = [*texts, ""]
    fitted = options.fitted_to([texts[code] for code in seen], repeats)
    if not len(fitted.hashes):
        raise DslcError(
            f"{cells.table.title}, column {cells.name!r} has no words in the training rows; "
            'type it as "ignore"'
        )
    return fitted
