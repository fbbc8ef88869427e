"""Turning a network's outputs into answers, and writing them."""

import csv
import io
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from dslc_runtime.data.preprocessing import Preprocessing
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError
from dslc_runtime.files import write_atomically

PREDICTION_SUFFIXES = (".csv", ".npy", ".npz")

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_ROWS_AT_ONCE = 10_000


def decode_predictions(output: Array, preprocessing: Preprocessing) -> Array:
    """The first output as the target was written: each row's class, or values in its units."""
    target = preprocessing.target
    if target is None or target.kind == "values":
        return _in_own_units(output, preprocessing)
    probabilities, names = _probabilities(output, preprocessing)
    chosen = probabilities.argmax(-1)
    return np.asarray(np.array(names)[chosen] if target.names else chosen)


def write_predictions(
    outputs: Mapping[str, Array],
    preprocessing: Preprocessing,
    out: Path | None,
    labels: Mapping[str, Array] | None = None,
) -> None:
    """Write in the format of the suffix, or else print CSV. `labels` are a `Split`'s."""
    first_name, first = next(iter(outputs.items()))
    suffix = ".csv" if out is None else out.suffix.lower()
    content = io.BytesIO()
    if suffix == ".csv":
        pieces = _csv_pieces([*_columns(first, preprocessing), *(labels or {}).items()])
        if out is None:
            sys.stdout.writelines(pieces)
            return
        content.writelines(piece.encode(errors="replace") for piece in pieces)
    elif suffix == ".npy":
        np.save(content, _in_own_units(first, preprocessing))
    elif suffix == ".npz":
        # `np.savez` takes the names as keywords, so no output could be called "file".
        arrays = {**outputs, first_name: _in_own_units(first, preprocessing)}
        with zipfile.ZipFile(content, "w") as archive:
            for name, values in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, values)
    else:
        raise DslcError(f"{out}: predictions are written as {', '.join(PREDICTION_SUFFIXES)}")
    assert out is not None
    write_atomically(out, content.getvalue())


def spreadsheet_text(text: str) -> str:
    """An apostrophe in front keeps a spreadsheet from running the text as a formula."""
    is_formula = text.startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula and text not in ("+", "-") else text


def _in_own_units(output: Array, preprocessing: Preprocessing) -> Array:
    if preprocessing.target is None or preprocessing.target.transform == "none":
        return output
    return preprocessing.restore_target(output)


def _probabilities(output: Array, preprocessing: Preprocessing) -> tuple[Array, list[str]]:
    """Each class's probability on a last axis, and the classes' names."""
    scores, names = output.astype(np.float64), preprocessing.class_names or []
    finished = preprocessing.target is not None and preprocessing.target.probabilities
    if preprocessing.target_kind == "binary":
        scores = np.stack([1 - scores if finished else np.zeros_like(scores), scores], -1)
        scores = scores[:, 0] if scores.shape[1:] == (1, 2) else scores
    names += map(str, range(len(names), scores.shape[-1]))
    if finished:
        return scores, names
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True), names


def _columns(output: Array, preprocessing: Preprocessing) -> list[tuple[str, Array]]:
    answers = np.atleast_1d(decode_predictions(output, preprocessing))
    answers = answers.reshape(len(answers), -1)
    positions = _position_names(answers.shape[1], preprocessing)
    columns = [(f"prediction{name}", answers[:, place]) for place, name in enumerate(positions)]
    if preprocessing.target_kind not in ("classes", "binary"):
        return columns
    probabilities, classes = _probabilities(output, preprocessing)
    probabilities = probabilities.astype(output.dtype).reshape(*answers.shape, -1)
    if len(positions) == 1:
        columns += zip(
            (f"probability_{name}" for name in classes), probabilities[:, 0].T, strict=False
        )
    elif preprocessing.target_kind == "binary":
        columns += zip(
            (f"probability{name}" for name in positions), probabilities[..., 1].T, strict=True
        )
    return columns


def _position_names(count: int, preprocessing: Preprocessing) -> list[str]:
    """What tells a row's predictions apart: the target's columns, and a number from 1."""
    if count == 1:
        return [""]
    columns = preprocessing.target.columns if preprocessing.target else ()
    if len(columns) == count:
        return [f"_{column}" for column in columns]
    if len(columns) > 1 and count % len(columns) == 0:
        return [
            f"_{column}_{step + 1}" for step in range(count // len(columns)) for column in columns
        ]
    return [f"_{place + 1}" for place in range(count)]


def _csv_pieces(columns: list[tuple[str, Array]]) -> Iterator[str]:
    rows = len(columns[0][1])
    columns = [(name, values) for name, values in columns if len(values) == rows]
    yield _csv_text([[spreadsheet_text(name)] for name, _ in columns])
    for start in range(0, rows, _ROWS_AT_ONCE):
        yield _csv_text([_cells(values[start : start + _ROWS_AT_ONCE]) for _, values in columns])


def _cells(values: Array) -> list[str]:
    cells: list[str] = values.astype(str).tolist()
    return [spreadsheet_text(cell) for cell in cells] if values.dtype.kind in "UO" else cells


def _csv_text(columns: list[list[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(zip(*columns, strict=True))
    return text.getvalue()
