"""Turning a network's outputs into answers, and writing them."""

import csv
import io
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from dslc_runtime.data.messages import warn
from dslc_runtime.data.preprocessing import Preprocessing
from dslc_runtime.data.split import Scaling
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, listed
from dslc_runtime.storage.files import replacing

PREDICTION_SUFFIXES = (".csv", ".npy", ".npz")

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_VALUES_AT_ONCE = 1 << 18
_FEWEST_FOR_DUCKDB = 1 << 16  # it spells floats three times as fast as NumPy, once it has started


def decode_predictions(
    output: Array, preprocessing: Preprocessing, by_series: Scaling | None = None
) -> Array:
    """The first output as the target was written: each row's class, or values in its units."""
    target = preprocessing.target
    if target is None or target.kind == "values":
        return _in_own_units(output, preprocessing, by_series)
    chosen = likeliest_classes(output, preprocessing)
    return np.asarray(
        np.array(_class_names(preprocessing, chosen.max() + 1))[chosen] if target.names else chosen
    )


def predicted_values(
    output: Array, preprocessing: Preprocessing, by_series: Scaling | None
) -> Array:
    """In the target's own units, or else as the network gives it."""
    has_units = preprocessing.target_kind == "values"
    return _in_own_units(output, preprocessing, by_series) if has_units else output


def predicted_labels(output: Array, preprocessing: Preprocessing) -> Array:
    """Each row's likeliest class, as the training data had it: a text, a number or a bool."""
    if preprocessing.target is None or preprocessing.target.kind == "values":
        raise DslcError("this model's first output is not about classes; use predict()")
    return preprocessing.target.labels(likeliest_classes(output, preprocessing))


def likeliest_classes(output: Array, preprocessing: Preprocessing) -> Array:
    return np.asarray(_scores(output, preprocessing).argmax(-1))


def write_predictions(
    outputs: Mapping[str, Array],
    preprocessing: Preprocessing,
    out: Path | None,
    labels: Mapping[str, Array] | None = None,
    by_series: Scaling | None = None,
) -> None:
    """Write in the format of the suffix, or else print CSV. The last two are a `Split`'s."""
    first_name, first = next(iter(outputs.items()))
    first = _in_own_units(first, preprocessing, by_series)
    if out is None:
        sys.stdout.writelines(_csv_pieces(first, preprocessing, labels or {}))
        return
    if (suffix := out.suffix.lower()) not in PREDICTION_SUFFIXES:
        raise DslcError(f"{out}: predictions are written as {', '.join(PREDICTION_SUFFIXES)}")
    with replacing(out) as file:
        if suffix == ".csv":
            pieces = _csv_pieces(first, preprocessing, labels or {})
            file.writelines(piece.encode(errors="replace") for piece in pieces)
        elif suffix == ".npy":
            np.save(file, first)
        else:
            # `np.savez` takes the names as keywords, so no output could be called "file".
            with zipfile.ZipFile(file, "w") as archive:
                for name, values in {**outputs, first_name: first}.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, values)


def write_columns(columns: Mapping[str, Array], out: Path | None) -> None:
    """As CSV, which is printed if there is no `out`."""
    cells = np.stack([_cells(values) for values in columns.values()], 1)
    text = _csv_text([list(map(spreadsheet_text, columns)), *cells.tolist()])
    if out is None:
        sys.stdout.write(text)
        return
    with replacing(out) as file:
        file.write(text.encode(errors="replace"))


def spreadsheet_text(text: str) -> str:
    """An apostrophe in front keeps a spreadsheet from running the text as a formula."""
    is_formula = text.startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula and text not in ("+", "-") else text


def _in_own_units(output: Array, preprocessing: Preprocessing, by_series: Scaling | None) -> Array:
    if preprocessing.target is None or preprocessing.target.transform == "none":
        return output
    return preprocessing.restore_target(output, by_series)


def _holds_probabilities(preprocessing: Preprocessing) -> bool:
    return preprocessing.target is not None and preprocessing.target.probabilities


def _scores(output: Array, preprocessing: Preprocessing) -> Array:
    """Each class's logit or probability, on a last axis."""
    if preprocessing.target_kind != "binary":
        return output
    others = 1 - output if _holds_probabilities(preprocessing) else np.zeros_like(output)
    scores = np.stack([others, output], -1)
    return scores[:, 0] if scores.shape[1:] == (1, 2) else scores


def _probabilities(output: Array, preprocessing: Preprocessing) -> Array:
    scores = _scores(output.astype(np.float64), preprocessing)
    if _holds_probabilities(preprocessing):
        return scores
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def _class_names(preprocessing: Preprocessing, count: int) -> list[str]:
    """A last layer may be wider than the classes are many."""
    names = preprocessing.class_names or []
    return [*names, *map(str, range(len(names), count))]


def _columns(output: Array, preprocessing: Preprocessing) -> tuple[list[str], list[Array]]:
    """The names of the columns, and their values in blocks of [rows, columns]."""
    has_classes = preprocessing.target_kind in ("classes", "binary")
    answers = np.atleast_1d(decode_predictions(output, preprocessing) if has_classes else output)
    answers = answers.reshape(len(answers), -1)
    positions = _position_names(answers.shape[1], preprocessing)
    names = [f"prediction{name}" for name in positions]
    if not has_classes or (len(positions) != 1 and preprocessing.target_kind != "binary"):
        return names, [answers]
    probabilities = _probabilities(output, preprocessing).astype(output.dtype)
    probabilities = probabilities.reshape(*answers.shape, -1)
    if len(positions) > 1:
        names += [f"probability{name}" for name in positions]
        return names, [answers, probabilities[..., 1]]
    count = probabilities.shape[-1]
    names += [f"probability_{name}" for name in _class_names(preprocessing, count)[:count]]
    return names, [answers, probabilities[:, 0]]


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


def _csv_pieces(
    output: Array, preprocessing: Preprocessing, labels: Mapping[str, Array]
) -> Iterator[str]:
    """Rows are decoded and spelled a few at a time, since their text is far larger."""
    output = (
        np.atleast_2d(output) if preprocessing.target_kind == "classes" else np.atleast_1d(output)
    )
    if any(len(values) != len(output) for values in labels.values()):
        warn(f"the first output has no row for each input row, so {listed(labels)} is left out")
        labels = {}
    step = max(1, _VALUES_AT_ONCE // max(1, output[:1].size))
    for start in range(0, len(output), step):
        rows = slice(start, start + step)
        names, blocks = _columns(output[rows], preprocessing)
        if start == 0:
            kept = [f"input_{name}" if name in names else name for name in labels]
            yield _csv_text([[spreadsheet_text(name) for name in (*names, *kept)]])
        blocks += [values[rows, None] for values in labels.values()]
        yield _csv_text(np.hstack([_cells(block) for block in blocks]).tolist())


def _cells(values: Array) -> Array:
    """An array of `str` objects."""
    if values.dtype.kind in "UO":
        return np.asarray(np.frompyfunc(spreadsheet_text, 1, 1)(values))
    are_many_floats = (
        values.dtype.name in ("float32", "float64") and values.size >= _FEWEST_FOR_DUCKDB
    )
    if not (are_many_floats and find_spec("duckdb")):  # an emitted project may not have it
        return values.astype(str).astype(object)
    import duckdb

    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        database.register("numbers", {"number": values.ravel()})
        query = (
            "SELECT coalesce(number::VARCHAR, 'nan') AS cell FROM numbers"  # NaN arrives as NULL
        )
        return np.asarray(database.execute(query).fetchnumpy()["cell"]).reshape(values.shape)


def _csv_text(rows: Sequence[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()
