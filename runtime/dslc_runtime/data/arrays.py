"""A dataset from arrays: files of them, images, text, inline values and generated ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dslc_runtime.data.cutting import cut, fractions
from dslc_runtime.data.dataset import Dataset, seen_dtype
from dslc_runtime.data.masks import counted_values
from dslc_runtime.data.preprocessing import PreparedInput, Preprocessing
from dslc_runtime.data.request import (
    CLASSES,
    DEEP_WHITE,
    TARGET,
    WHITE,
    Input,
    Need,
    Request,
    Source,
)
from dslc_runtime.data.scaling import feature_axis, fit_scaling, fixed_scaling, value_range
from dslc_runtime.data.shapes import checked_numbers, refuse_any
from dslc_runtime.data.sources import ArrayReader, SplitArrays
from dslc_runtime.data.split import Entry, Scaling, Split
from dslc_runtime.data.storage import stored_as
from dslc_runtime.data.target import Target, sorted_names
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, listed
from dslc_runtime.problems import Findings, OptionError, within


def load_arrays(
    request: Request, sources: Mapping[str, Source], root: Path, fitted: Preprocessing | None
) -> Dataset:
    if fitted:
        depths = {name: each.declared.deep_images for name, each in fitted.inputs.items()}
        inputs = [replace(each, deep_images=depths.get(each.name, True)) for each in request.inputs]
        request = replace(request, inputs=inputs)
    reader = ArrayReader(request, root, fitted.alphabet if fitted else None)
    reader.sizes.update(fitted.sizes if fitted else {})
    found = {}
    with Findings() as findings:
        for name, source in sources.items():
            with findings.within("data", name):
                found[name] = reader.read(name, source)
    train = found["train"]
    if len({split.from_images for split in found.values()}) > 1:
        raise DslcError("one split is a folder of images, so the others must be folders too")

    names = fitted.target.names if fitted and fitted.target else _class_names(request, train)
    with Findings() as findings:
        for split in found.values():
            for entry in (entry for entry in request.needs if entry in split.arrays):
                with findings.within(*request.place_of(split.name, entry)):
                    split.arrays[entry] = _checked_need(request, split, entry, names)
    rows = {name: np.arange(split.rows or 1) for name, split in found.items()}
    rows |= _cut(request, train)

    preprocessing = fitted or _fit(request, reader, found, rows["train"], names)
    if preprocessing.target:
        for split in found.values():
            with within(*request.place_of(split.name, TARGET)):
                _transform_target(request, preprocessing.target, split)
    _unify_dtypes(found)
    origin = {name: found.get(name, train) for name in rows}
    return Dataset(
        request,
        {name: Split(_entries(request, origin[name], preprocessing), rows[name]) for name in rows},
        preprocessing,
        {name: split.generated for name, split in origin.items()},
        frozenset().union(*(split.flat for split in found.values())),
    )


def _labels(request: Request, train: SplitArrays) -> Array | None:
    """The training rows' classes. An input may be called "target" too."""
    need = request.needs.get(TARGET)
    return train.arrays.get(TARGET) if need and need.kind != "values" else None


def _class_names(request: Request, train: SplitArrays) -> list[str] | None:
    labels = _labels(request, train)
    if labels is None or labels.dtype.kind != "U":
        return None
    names = sorted_names(np.unique(labels).tolist())
    with within(*request.place_of("train", TARGET)):
        check_class_count(request.needs[TARGET], names)
    return names


def check_class_count(need: Need, names: list[str]) -> None:
    if len(names) < 2:
        found = f"only {listed(names)}" if names else "no values"
        raise DslcError(f"the target needs two classes or more, and has {found}")
    if need.kind == "binary" and len(names) > 2:
        raise DslcError(
            f"bce_with_logits tells two classes apart, and the target has {len(names)} "
            f"({listed(names)}); use cross_entropy"
        )


def _checked_need(
    request: Request, split: SplitArrays, name: str, class_names: Sequence[str] | None
) -> Array:
    """A target or a mask, as numbers that are valid for what it is used as."""
    need, values, what = request.needs[name], split.arrays[name], repr(name)
    if name == TARGET and class_names and values.dtype.kind == "U":
        values = _class_indices(values, list(class_names), what)
    if values.dtype.kind == "f" and (counted := _counted(request, split, name)) is not None:
        values = np.where(counted | np.isfinite(values), values, 0)
    values = checked_numbers(values, seen_dtype(need, request.dtype), what)
    if need.kind == "classes":
        refuse_any(values, lambda part: part < 0, what, "classes are numbered from 0")
    if need.kind == "weights":
        refuse_any(values, lambda part: part < 0, what, "a weight cannot be negative")
    if need.kind == "binary":
        why = "bce_with_logits needs targets from 0 to 1"
        refuse_any(values, lambda part: (part < 0) | (part > 1), what, why)
    if split.rows and name in split.flat and len(values) > split.rows:
        values = values.reshape(split.rows, -1) if len(values) % split.rows == 0 else values
    if all(each.batched for each in request.inputs) and not _has_rows(values, split):
        raise DslcError(f"{what} has {len(np.atleast_1d(values))} rows; the inputs, {split.rows}")
    return values


def _counted(request: Request, split: SplitArrays, name: str) -> Array | None:
    """A mask may be an input too, unless scaling changes where that is 0."""
    scaled = [each.name for each in request.inputs if each.normalize not in (None, "none")]
    masks = {key: values for key, values in split.arrays.items() if key not in scaled}
    return counted_values(request.needs[name], split.arrays[name].shape, masks)


def _has_rows(values: Array, split: SplitArrays) -> bool:
    return values.shape[:1] == (split.rows,)


def _class_indices(labels: Array, names: list[str], what: str) -> Array:
    distinct, places = np.unique(labels, return_inverse=True)
    numbers = {name: number for number, name in enumerate(names)}
    if unseen := [name for name in distinct.tolist() if name not in numbers]:
        raise DslcError(f"{what} has classes that the training rows lack: {listed(unseen)}")
    return np.array([numbers[name] for name in distinct.tolist()])[places].reshape(labels.shape)


def _cut(request: Request, train: SplitArrays) -> dict[str, Array]:
    if train.rows is None and fractions(request.settings):
        raise DslcError(
            "no input has a batch axis, so there are no rows to cut by fractions; "
            "give each split its own sources, and a mask"
        )
    labels = _labels(request, train)
    classes = None
    if labels is not None and labels.size == train.rows:
        classes = np.round(labels.ravel().astype(np.float64))
    return cut(np.arange(train.rows or 1), request.settings, classes=classes)


def _fit(
    request: Request,
    reader: ArrayReader,
    found: Mapping[str, SplitArrays],
    rows: Array,
    names: Sequence[str] | None,
) -> Preprocessing:
    inputs = {}
    for index, each in enumerate(request.inputs):
        with within("inputs", index, "normalize"):
            inputs[each.name] = _fit_input(each, found["train"], rows)
    sizes, target = dict(reader.sizes), None
    if TARGET in request.needs:
        target = _fit_target(request, found, rows, names or list(reader.alphabet or ""))
        if target.kind == "classes":
            sizes.setdefault(CLASSES, target.count)
    if reader.alphabet:
        sizes.setdefault(CLASSES, len(reader.alphabet))
    return Preprocessing(inputs, sizes, target, reader.alphabet)


def _fit_input(declared: Input, train: SplitArrays, rows: Array) -> PreparedInput:
    values, method = train.arrays[declared.name], declared.normalize
    axis = feature_axis(values.ndim)
    chosen = rows if declared.batched else None
    prepared = PreparedInput(declared, declared.dtype)
    if not train.from_images:
        # A model that learnt from arrays of 8 or 16 bits expects image files in that range too.
        white = {"uint8": WHITE, "uint16": DEEP_WHITE}.get(values.dtype.name, 1)
        prepared = replace(prepared, white=white)
    if declared.holds_floats and not train.from_images:
        # Columns that are not scaled one by one reach the network on one scale.
        ends = value_range(
            values, chosen, axis if method in ("standard", "robust", "minmax") else None
        )
        prepared = replace(prepared, limits=[each.tolist() for each in ends])
    if isinstance(method, Mapping):
        scaling = fixed_scaling(method, values.shape, axis)
    elif method in ("standard", "robust", "minmax"):
        scaling = fit_scaling(method, values, chosen, axis)
        if train.from_images:
            scaling = Scaling(scaling.mean / WHITE, scaling.scale * WHITE)
    else:
        return prepared
    dtype = np.result_type(values.dtype, declared.dtype).name
    return replace(prepared, dtype=dtype, mean=scaling.mean.tolist(), scale=scaling.scale.tolist())


def _fit_target(
    request: Request, found: Mapping[str, SplitArrays], rows: Array, names: Sequence[str] | None
) -> Target:
    kind, train = request.needs[TARGET].kind, found["train"]
    transform = request.settings.target_transform or "none"
    if kind == "values":
        if transform == "none":
            return Target(kind)
        if (values := train.arrays.get(TARGET)) is None:
            raise OptionError("needs a training target that is not generated", "target_transform")
        chosen = rows if _has_rows(values, train) else None
        counted = _counted(request, train, TARGET)
        return Target(kind, transform=transform).fitted_to(
            values, chosen, values.ndim == 2, counted
        )
    if names or kind == "binary":
        return Target(kind, len(names) if names else 2, names or None)
    counts = [
        int(each.arrays[TARGET].max()) + 1 for each in found.values() if TARGET in each.arrays
    ]
    counts += [
        each.generated[TARGET].class_count() for each in found.values() if TARGET in each.generated
    ]
    return Target(kind, counts[0] if TARGET in train.arrays else max(counts, default=0))


def _transform_target(request: Request, target: Target, split: SplitArrays) -> None:
    if TARGET in split.arrays:
        values, what = split.arrays[TARGET], repr(TARGET)
        if len(target.mean) > 1 and values.shape[-1] != len(target.mean):
            raise DslcError(f"{what} must have {len(target.mean)} columns, as in training")
        split.arrays[TARGET] = target.transformed(values, request.dtype, what)


def _unify_dtypes(found: Mapping[str, SplitArrays]) -> None:
    for name in {name for split in found.values() for name in split.arrays}:
        holders = [split.arrays for split in found.values() if name in split.arrays]
        dtype = np.result_type(*(arrays[name].dtype for arrays in holders))
        for arrays in holders:
            arrays[name] = stored_as(arrays[name], dtype)


def _entries(request: Request, split: SplitArrays, fitted: Preprocessing) -> dict[str, Entry]:
    entries = {}
    for declared in request.inputs:
        scaling = fitted.scaling(declared.name)
        if split.from_images and declared.holds_floats:  # they stay bytes until a step reads them
            own = scaling or Scaling(np.zeros(()), np.ones(()))
            scaling = Scaling(np.asarray(own.mean * WHITE), np.asarray(own.scale / WHITE))
        values = split.arrays[declared.name]
        entries[declared.name] = Entry(values, np.dtype(declared.dtype), declared.batched, scaling)
    for name, need in request.needs.items():
        if name in split.arrays:
            values, dtype = split.arrays[name], seen_dtype(need, request.dtype)
            entries[name] = Entry(values, np.dtype(dtype), _has_rows(values, split))
    return entries
