"""Reading the rows to predict on, as the training rows were read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dslc_runtime.data import array_files, images, text
from dslc_runtime.data.expansion import Expansion
from dslc_runtime.data.history import History
from dslc_runtime.data.messages import warn
from dslc_runtime.data.preprocessing import PreparedInput, Preprocessing
from dslc_runtime.data.ranges import FAR, FAR_UNDER_LOG1P
from dslc_runtime.data.request import WHITE, Settings, Source
from dslc_runtime.data.shapes import checked_numbers, fit_shape, fitted_shape
from dslc_runtime.data.sources import as_array, is_path, is_table, may_be_table
from dslc_runtime.data.split import Entry, Scaling, Split
from dslc_runtime.data.storage import stored_as
from dslc_runtime.data.tables.few_rows import encode_few_rows
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, did_you_mean, listed

_MOST_NAMED = 12


@dataclass(frozen=True)
class NewRows:
    """What one source gives. An array with an expansion has been checked already."""

    arrays: dict[str, Array]
    labels: dict[str, Array] = field(default_factory=dict)
    expansions: dict[str, Expansion] = field(default_factory=dict)
    series_scaling: Scaling | None = None
    history: History | None = None


def parse_input_arguments(
    arguments: Sequence[str], names: Collection[str]
) -> dict[str | None, Source]:
    """Each argument is FILE or NAME=FILE. A file's own name may hold "=" too."""
    sources: dict[str | None, Source] = {}
    for argument in arguments:
        named = [name for name in names if argument.startswith(f"{name}=")]
        name = max(named, key=len, default=None)
        if name is None and "=" in argument and not Path(argument).exists():
            word = argument.partition("=")[0]
            raise DslcError(f"--input {argument}: no such input or file{did_you_mean(word, names)}")
        if name in sources:
            raise DslcError(
                f"--input {argument}: give one file for all inputs, or one NAME=FILE each"
            )
        sources[name] = Path(argument if name is None else argument[len(name) + 1 :])
    return sources


def read_inputs(
    preprocessing: Preprocessing,
    sources: Mapping[str | None, Source],
    needed: Collection[str],
    keep: Sequence[str] | None = None,
) -> Split:
    """`sources` holds a source by input. The one under `None` serves all the other inputs.

    The columns in `keep` become labels. By default, those of `data.keep_columns` do.
    """
    kept = keep if keep is not None else (preprocessing.table or Settings()).keep_columns
    origins: dict[str, NewRows] = {}
    labels: dict[str, Array] = {}
    series_scaling = history = None
    for name, source in sources.items():
        if name is not None and name not in preprocessing.inputs:
            raise DslcError(f"no input is named {name!r}{did_you_mean(name, preprocessing.inputs)}")
        served = [each for each in needed if each == name or (name is None and each not in sources)]
        if served:
            found = _read(preprocessing, source, [preprocessing.inputs[x] for x in served], kept)
            origins |= dict.fromkeys(served, found)
            labels |= found.labels
            series_scaling = series_scaling or found.series_scaling
            history = history or found.history
    if absent := [name for name in needed if name not in origins]:
        raise DslcError(f"nothing is given for {listed(absent)}; add --input NAME=FILE")
    if absent := [name for name in kept if name not in labels]:
        if keep:
            raise DslcError(f"--keep: no table among the inputs has a column {listed(absent)}")
        warn(f"data.keep_columns: the input has no column {listed(absent)}, so it is not copied")

    sizes = dict(preprocessing.sizes)
    entries = {name: _entry(preprocessing.inputs[name], origins[name], sizes) for name in needed}
    counts = {name: entry.shape[0] for name, entry in entries.items() if entry.batched}
    if len(set(counts.values())) > 1:
        raise DslcError(f"the inputs must have the same number of rows, and have {counts}")
    _warn_of_far_values(preprocessing, entries)
    rows = np.arange(max(counts.values(), default=1))
    return Split(entries, rows, labels, series_scaling, history)


def _entry(prepared: PreparedInput, found: NewRows, sizes: dict[str, int]) -> Entry:
    """Rows stay in the dtype that they came in, so that a large file is never copied."""
    declared, dtype = prepared.declared, np.dtype(prepared.dtype)
    what, values = f"input {declared.name!r}", found.arrays[declared.name]
    if (expansion := found.expansions.get(declared.name)) is None:
        values = checked_numbers(values, prepared.dtype, what, declared.any_values)
        if not declared.batched:
            values = stored_as(values, dtype)
        values = fit_shape(values, declared.shape, sizes, what)
        if values.dtype != dtype:
            expansion = Expansion(values.shape[1:], dtype)
    entry = Entry(values, np.dtype(declared.dtype), declared.batched, prepared.scaling, expansion)
    if declared.name in found.expansions:
        entry = entry.reshaped(fitted_shape(entry.shape, declared.shape, sizes, what))
    if declared.batched and entry.shape[0] == 0:
        raise DslcError(f"{what} has no rows")
    return entry


def _warn_of_far_values(preprocessing: Preprocessing, entries: Mapping[str, Entry]) -> None:
    target = preprocessing.target
    spans = FAR_UNDER_LOG1P if target and target.transform == "log1p" else FAR
    found: list[str] = []
    for name, entry in entries.items():
        usual = preprocessing.inputs[name].usual_range
        if usual and not (entry.expansion and entry.expansion.divisor != 1):
            found += usual.far_values(entry, name, spans)
    if found:
        places = ", ".join(found[:_MOST_NAMED]) + (", …" if found[_MOST_NAMED:] else "")
        warn(f"values lie far outside the training range in {places}; do not trust those rows")


def _read(
    preprocessing: Preprocessing, source: Source, inputs: list[PreparedInput], keep: Sequence[str]
) -> NewRows:
    names = [each.declared.name for each in inputs]
    if not keep and (arrays := encode_few_rows(source, preprocessing, inputs)):
        rows = zip(names, inputs, strict=True)
        return NewRows(arrays, expansions={name: each.row_expansion for name, each in rows})
    path = Path(source) if is_path(source) else None
    if path and not path.exists():
        raise DslcError(f"{path}: no such file or folder")
    holds_table = may_be_table(source) if preprocessing.table else is_table(source)
    if preprocessing.scales_by_series and not holds_table:
        raise DslcError(
            "this model scales each series by its own values, so it needs a table that names them"
        )
    if path and path.suffix.lower() == ".npz":
        keys = array_files.npz_keys(path)
        chosen = keys if len(keys) == len(names) == 1 else names
        found = [array_files.read_npz_array(path, key) for key in chosen]
        return NewRows(dict(zip(names, found, strict=True)))
    is_text = path is not None and preprocessing.alphabet is not None and is_table(path)
    if holds_table and not is_text and preprocessing.table is None:
        from dslc_runtime.data.tables.plain import read_plain_table

        return NewRows(*read_plain_table(path or source, preprocessing, inputs, keep))
    if holds_table and not is_text:
        from dslc_runtime.data.tables.new_rows import read_new_table  # only tables need it

        return NewRows(*read_new_table(path or source, preprocessing, inputs, keep))
    if len(inputs) > 1:
        raise DslcError(f"the model has the inputs {listed(names)}; give each as NAME=FILE")
    name = names[0]
    if path is None:
        return NewRows({name: as_array(source, f"input {name!r}")})
    if path.is_dir() or path.suffix.lower() in images.IMAGE_SUFFIXES:
        return _read_images(path, inputs[0], preprocessing.sizes)
    if is_text:
        tokens = text.encode_text(text.read_text(path), preprocessing.alphabet or "", str(path))
        length = int(inputs[0].declared.shape[-1])
        return NewRows({name: text.cut_into_runs(tokens, length, str(path))})
    return NewRows({name: array_files.read_array(path)})


def _read_images(path: Path, prepared: PreparedInput, sizes: Mapping[str, int]) -> NewRows:
    files = images.image_files(path) if path.is_dir() else [path]
    if not files:
        raise DslcError(f"{path} holds no images")
    declared = prepared.declared
    values = images.read_images(files, declared, sizes)
    divisor = WHITE / prepared.white if declared.holds_floats else 1
    expansion = Expansion(values.shape[1:], np.dtype(prepared.dtype), divisor=divisor)
    folder = path if path.is_dir() else path.parent
    names = np.array([file.relative_to(folder).as_posix() for file in files])
    return NewRows({declared.name: values}, {"file": names}, {declared.name: expansion})
