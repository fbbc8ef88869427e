"""`--init`: a sound first spec for a table."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dslc_runtime.data import Input, Need, Request, Settings, load
from dslc_runtime.data.request import DEFAULT_MISSING
from dslc_runtime.data.spelling import GAP_WORD
from dslc_runtime.data.tables.dates import read_dates
from dslc_runtime.data.tables.guessing import (
    FEW_VALUES,
    MOST_CATEGORIES,
    Guess,
    guess_type,
    refuse_total_row,
)
from dslc_runtime.data.tables.layout import MissingHeaderError
from dslc_runtime.data.tables.numbers import AmbiguousError, only_numbers, read_numbers, unit_of
from dslc_runtime.data.tables.table import Cells, Table, open_table
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, listed
from dslc_runtime.problems import SpecError
from dslc_runtime.storage.files import write_atomically, writing

_MOST_NUMBERED_CLASSES = 10
_MOST_CODES = 50


@dataclass
class _Choices:
    column_types: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_complete: bool = True  # false if the user must settle something before a run


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """The table is read twice: to choose, and to try what was chosen."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        is_first = record.getMessage() not in seen
        seen.add(record.getMessage())
        return is_first

    logging.getLogger("dslc").addFilter(is_new)
    try:
        yield
    finally:
        logging.getLogger("dslc").removeFilter(is_new)


@_each_warning_once()
def write_starter(table: Path, target: str, out: Path) -> list[str]:
    """Write the spec, and return what was chosen and why."""
    if out.exists():
        raise DslcError(f"{out} exists already; remove it, or choose another --out")
    choices = _Choices()
    with _opened(table, target, choices) as opened:
        refuse_total_row(opened)
        target_cells = opened.column(target)
        units = {cells.name: unit for cells in opened.columns if (unit := unit_of(cells))}
        opened.settings = replace(opened.settings, units=units)
        _learn_gaps(opened, choices)
        class_sizes = _choose_task(target_cells, choices)
        for cells in opened.columns:
            if cells is not target_cells:
                _choose_type(cells, choices)
        rows, missing = opened.rows, list(opened.settings.missing)

    held_out = 0.2 if rows < 20_000 else 0.1
    data: dict[str, Any] = {
        "train": Path(os.path.relpath(table.resolve(), out.resolve().parent)).as_posix(),
        "validation": held_out,
        "test": held_out,
        "columns": {"target": target_cells.name},
    }
    if opened.settings.header is False:
        data["header"] = False
    if units := {name: unit for name, unit in units.items() if name not in choices.column_types}:
        data["units"] = units
    if choices.column_types:
        data["column_types"] = choices.column_types
    if missing != list(DEFAULT_MISSING):
        data["missing"] = missing
    if choices.is_complete:
        _try_loading({**data, "train": table}, class_sizes)
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, _formatted(_spec(table.stem, rows, class_sizes, data)))
    return choices.notes


@contextmanager
def _opened(path: Path, target: str, choices: _Choices) -> Iterator[Table]:
    """A table with no header is taken once the target goes by its column's place."""
    settings = Settings(columns={"target": target})
    with ExitStack() as stack:
        try:
            table = stack.enter_context(open_table(path, settings))
        except MissingHeaderError as doubt:
            table = stack.enter_context(open_table(path, replace(settings, header=False)))
            if table.matching(target):
                choices.notes.append("the header seems to be missing, so the first row is data")
            else:
                names = doubt.cells
                place = names.index(target) + 1 if target in names else len(names)
                raise DslcError(
                    f"{doubt.finding}; add a row of names, or give the target by its place, as "
                    f'in --target "column {place}"'
                ) from None
        yield table


def _learn_gaps(table: Table, choices: _Choices) -> None:
    """Marks such as `?` and `#N/A` among numbers are gaps."""
    words: set[str] = set()
    for cells in table.columns:
        try:
            numbers = read_numbers(cells)
        except AmbiguousError:
            continue  # reported when the column is typed
        if np.isfinite(numbers).any() and np.isinf(numbers).any():
            texts, codes = cells.coded()
            odd = [texts[code] for code in np.unique(codes[np.isinf(numbers)])]
            words.update(text for text in odd if GAP_WORD.fullmatch(text))
    if words:
        table.settings = replace(table.settings, missing=[*DEFAULT_MISSING, *sorted(words)])
        choices.notes.append(f"{listed(sorted(words))} among numbers: taken as a gap")


def _choose_task(cells: Cells, choices: _Choices) -> Array | None:
    """The number of rows in each class, or None if the target is a quantity."""
    try:
        numbers = read_numbers(cells)
    except AmbiguousError as doubt:
        _leave_open(doubt, choices)
        return None
    known, distinct = numbers[np.isfinite(numbers)], cells.count_distinct()
    if len(known) > np.isinf(numbers).sum():
        few = distinct <= min(_MOST_NUMBERED_CLASSES, max(2, len(known) // 5))
        if not (few and (known % 1 == 0).all()):
            only_numbers(cells, numbers)
            note = f"target {cells.name!r}: a number{_in_unit(cells)}, so this is regression"
            if (known % 1 == 0).all() and distinct <= min(_MOST_CODES, len(known) // 2):
                note += (
                    f"; but its {distinct} whole numbers repeat, and may be classes. If they are, "
                    'set the loss to "cross_entropy", the last out_features to "classes", and the '
                    'metrics to ["accuracy"]'
                )
            choices.notes.append(note)
            return None
    if distinct > max(MOST_CATEGORIES, cells.table.rows // 10):
        raise DslcError(
            f"{cells.table.title}: the target {cells.name!r} has {distinct:,} different texts, "
            "too many to be classes; choose another --target, or make it hold plain numbers"
        )
    texts, codes = cells.coded()
    choices.notes.append(f"target {cells.name!r}: {distinct} classes, {listed(texts)}")
    return np.bincount(codes[codes >= 0])


def _choose_type(cells: Cells, choices: _Choices) -> None:
    try:
        guess = guess_type(cells, may_count_rows=len(cells.table.columns) > 2)
        kind, why = _settle(cells, guess)
        if kind != guess.look or guess.reason:
            choices.column_types[cells.name] = kind
        choices.notes.append(f"{cells.name!r}: {'left out' if kind == 'ignore' else kind}{why}")
        if kind == "date":
            read_dates(cells)
    except AmbiguousError as doubt:
        _leave_open(doubt, choices)


def _settle(cells: Cells, guess: Guess) -> tuple[str, str]:
    """A column's type, and the end of the note that explains it."""
    if not guess.reason:
        return guess.look, _in_unit(cells)
    if guess.look == "index":
        return "ignore", ", as it is the index that was saved with a data frame"
    if guess.look == "date":
        return "date", " (set data.time_column to test on the latest rows)"
    if guess.look == "empty":
        return "ignore", ", as it is empty"
    if guess.numbers is not None:  # numbers with some text
        texts = int(np.isinf(guess.numbers).sum())
        if texts <= max(1, np.isfinite(guess.numbers).sum() // 20):
            only_numbers(cells, guess.numbers)  # a slip, which only the user can mend
    distinct = cells.count_distinct()
    if distinct <= min(FEW_VALUES, cells.table.rows // 3):
        return "category", f", as it has only {distinct} values"
    reasons = {
        "id": "it looks like an id",
        "text": f"it has {distinct:,} different texts (an input with a `vocabulary` can use it)",
        "mixed": "it mixes numbers with text",
        "quantity": "its numbers do not all carry one unit; mend them, or name it in data.units",
    }
    return "ignore", f", as {reasons[guess.look]}"


def _in_unit(cells: Cells) -> str:
    return f" in {unit!r}" if (unit := unit_of(cells)) else ""


def _leave_open(doubt: AmbiguousError, choices: _Choices) -> None:
    choices.is_complete = False
    choices.notes.append(f"to settle in the spec before a run: {doubt}")


def _try_loading(data: dict[str, Any], class_sizes: Array | None) -> None:
    """A table that `--run` would refuse is refused now."""
    need = Need("values" if class_sizes is None else "classes")
    inputs = [Input("x", ["batch", "features"], "float32")]
    try:
        load(Request(inputs, Settings(**data), {"target": need}))
    except SpecError as error:  # its places are in a spec that is not written yet
        raise DslcError("\n".join(problem.message for problem in error.problems)) from error


def _spec(name: str, rows: int, class_sizes: Array | None, data: dict[str, Any]) -> dict[str, Any]:
    """Larger tables get a wider network, larger batches, a lower rate and fewer epochs."""
    if rows < 2_000:
        widths, batch, rate, epochs, patience = [64], 32, 0.01, 300, 30
    elif rows < 100_000:
        widths, batch, rate, epochs, patience = [128, 64], 128, 0.003, 100, 10
    else:
        widths, batch, rate, epochs, patience = [256, 128], 512, 0.002, 20, 3
    layers: list[dict[str, Any]] = []
    for number, width in enumerate(widths, 1):
        hidden = {"kind": "linear", "out_features": width, "activation": "relu"}
        layers.append({"name": f"hidden{number}", **hidden})
    if class_sizes is None:
        outputs: int | str = 1
        loss, metrics = "mse", ["mae", "rmse", "r2"]
    else:
        layers.append({"name": "dropout", "kind": "dropout", "p": 0.1})
        outputs, loss, metrics = "classes", "cross_entropy", ["accuracy", "f1"]
        if len(class_sizes) == 2 and class_sizes.min() >= 3:
            metrics.append("roc_auc")
    return {
        "schema_version": 1,
        "model": {"name": name or "model", "batch": batch},
        "inputs": [{"name": "x", "shape": ["batch", "features"]}],
        "layers": [*layers, {"name": "output", "kind": "linear", "out_features": outputs}],
        "loss": {"kind": loss},
        "optimizer": {"kind": "adamw", "learning_rate": rate},
        "training": {
            "epochs": epochs,
            "seed": 1,
            "metrics": metrics,
            "early_stopping": {"patience": patience},
        },
        "data": data,
    }


def _formatted(spec: dict[str, Any]) -> str:
    """JSON to be edited by hand: a line for each layer and for each setting of the data."""

    def line(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False)

    parts = {key: line(value) for key, value in spec.items()}
    layers = ",\n".join(f"    {line(layer)}" for layer in spec["layers"])
    for key in ("training", "data"):
        settings = ",\n".join(f"    {line(name)}: {line(each)}" for name, each in spec[key].items())
        parts[key] = f"{{\n{settings}\n  }}"
    parts["layers"] = f"[\n{layers}\n  ]"
    return "{\n" + ",\n".join(f"  {line(key)}: {text}" for key, text in parts.items()) + "\n}\n"
