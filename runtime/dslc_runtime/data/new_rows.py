"""Reading the rows to predict on, as the training rows were read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dslc_runtime.data import array_files, images, text
from dslc_runtime.data.preprocessing import PreparedInput, Preprocessing
from dslc_runtime.data.request import Source
from dslc_runtime.data.shapes import checked_numbers, fit_shape
from dslc_runtime.data.sources import as_array, is_path, is_table
from dslc_runtime.data.split import Entry, Split
from dslc_runtime.data.storage import stored_as
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, did_you_mean, listed


@dataclass(frozen=True)
class NewRows:
    arrays: dict[str, Array]
    labels: dict[str, Array] = field(default_factory=dict)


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
    preprocessing: Preprocessing, sources: Mapping[str | None, Source], needed: Collection[str]
) -> Split:
    """`sources` holds a source by input. The one under `None` serves all the other inputs."""
    arrays: dict[str, Array] = {}
    labels: dict[str, Array] = {}
    for name, source in sources.items():
        if name is not None and name not in preprocessing.inputs:
            raise DslcError(f"no input is named {name!r}{did_you_mean(name, preprocessing.inputs)}")
        served = [each for each in needed if each == name or (name is None and each not in sources)]
        if served:
            found = _read(preprocessing, source, [preprocessing.inputs[each] for each in served])
            arrays |= found.arrays
            labels |= found.labels
    if absent := [name for name in needed if name not in arrays]:
        raise DslcError(f"nothing is given for {listed(absent)}; add --input NAME=FILE")

    sizes, entries = dict(preprocessing.sizes), {}
    for name in needed:
        prepared, what = preprocessing.inputs[name], f"input {name!r}"
        declared = prepared.declared
        values = checked_numbers(arrays[name], prepared.dtype, what, declared.any_values)
        values = fit_shape(stored_as(values, prepared.dtype), declared.shape, sizes, what)
        if declared.batched and len(values) == 0:
            raise DslcError(f"{what} has no rows")
        scaling = preprocessing.scaling(name)
        entries[name] = Entry(values, np.dtype(declared.dtype), declared.batched, scaling)
    counts = {name: len(entry.values) for name, entry in entries.items() if entry.batched}
    if len(set(counts.values())) > 1:
        raise DslcError(f"the inputs must have the same number of rows, and have {counts}")
    return Split(entries, np.arange(max(counts.values(), default=1)), labels)


def _read(preprocessing: Preprocessing, source: Source, inputs: list[PreparedInput]) -> NewRows:
    names = [each.declared.name for each in inputs]
    path = Path(source) if is_path(source) else None
    if path and not path.exists():
        raise DslcError(f"{path}: no such file or folder")
    if path and path.suffix.lower() == ".npz":
        keys = array_files.npz_keys(path)
        chosen = keys if len(keys) == len(names) == 1 else names
        found = [array_files.read_npz_array(path, key) for key in chosen]
        return NewRows(dict(zip(names, found, strict=True)))
    is_text = path is not None and preprocessing.alphabet is not None and is_table(path)
    if is_table(source) and not is_text:
        from dslc_runtime.data.tables.new_rows import read_new_table  # DuckDB is slow to import

        return NewRows(*read_new_table(path or source, preprocessing, inputs))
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
    values = stored_as(images.read_images(files, prepared.declared, sizes), prepared.dtype)
    if prepared.declared.holds_floats:
        values /= images.WHITE / prepared.white
    folder = path if path.is_dir() else path.parent
    names = np.array([file.relative_to(folder).as_posix() for file in files])
    return NewRows({prepared.declared.name: values}, {"file": names})
