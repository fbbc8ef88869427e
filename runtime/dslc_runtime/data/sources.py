"""Reading the arrays of one split from wherever a spec says they are."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dslc_runtime.data import array_files, images, text
from dslc_runtime.data.cutting import fractions
from dslc_runtime.data.generated import Generated, is_generated
from dslc_runtime.data.messages import spelled
from dslc_runtime.data.request import BATCH, TARGET, Input, Request, Source
from dslc_runtime.data.shapes import checked_numbers, fit_shape
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, did_you_mean, listed
from dslc_runtime.problems import Findings, OptionError, within

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".parquet", ".xls", ".xlsx", ".ods")
_VAGUE_SUFFIXES = (".dat", ".data")  # an array's file may have these too


def is_path(source: Source) -> bool:
    return isinstance(source, str | os.PathLike)


def is_table(source: Source) -> bool:
    """Whether this is a table's file or a data frame."""
    if is_path(source):
        return Path(source).suffix.lower() in TABLE_SUFFIXES
    return hasattr(source, "columns")


def may_be_table(source: Source) -> bool:
    """Whether this is a table, if it stands where one is expected."""
    is_vague = is_path(source) and Path(source).suffix.lower() in _VAGUE_SUFFIXES
    return is_vague or is_table(source)


def as_array(values: Source, what: str) -> Array:
    """Nested lists, or anything that NumPy can view."""
    try:
        array = np.asarray(values)
        return np.array(array.tolist()) if array.dtype == object else array
    except ValueError:
        raise DslcError(f"{what}: its rows differ in length, or it is nested too deeply") from None


@dataclass
class SplitArrays:
    """One split's inputs, in their declared shapes, and its other entries as they were found."""

    name: str
    arrays: dict[str, Array] = field(default_factory=dict)
    generated: dict[str, Generated] = field(default_factory=dict)
    flat: set[str] = field(default_factory=set)  # inline lists, which take any shape of their size
    rows: int | None = None  # None if no input has a batch axis
    from_images: bool = False


class ArrayReader:
    """Reads splits in turn. The first binds the sizes and the alphabet, and the rest obey them."""

    def __init__(self, request: Request, root: Path, alphabet: str | None) -> None:
        self.request = request
        self.root = root
        self.alphabet = alphabet
        self.sizes: dict[str, int] = {}
        self._inputs = {each.name: each for each in request.inputs}

    def read(self, name: str, source: Source) -> SplitArrays:
        split = SplitArrays(name)
        if isinstance(source, Mapping):
            with Findings() as findings:
                for entry in (each for each in source if not self._repeats_the_text(source, each)):
                    with findings.within("data", name, entry):
                        self._read_entry(split, entry, source[entry])
        elif not is_path(source):
            raise DslcError("pass a data frame, or a dict with an array for each entry")
        elif (path := self.root / source).is_dir():
            self._read_folder(split, path)
        elif path.suffix.lower() == ".npz":
            self._read_npz(split, path)
        else:
            raise DslcError(
                f"{path} is not a table (.csv, .tsv, .parquet), an .npz file or a "
                'folder of images; give array files by entry, as {"x": "x.npy", "target": "y.npy"}'
            )
        self._check_complete(split)
        self._shape_inputs(split)
        return split

    def _repeats_the_text(self, sources: Mapping[str, Source], entry: str) -> bool:
        """An input's text gives the target, which may say so by naming the same file."""
        texts = {
            name: source["file"]
            for name, source in sources.items()
            if isinstance(source, Mapping) and source.get("kind") == "text"
        }
        return entry == TARGET and TARGET in texts and texts.pop(TARGET) in texts.values()

    def _read_entry(self, split: SplitArrays, entry: str, source: Source) -> None:
        what = repr(entry)
        if entry not in (known := [*self._inputs, *self.request.needs]):
            raise DslcError(
                f"{what} is not an input, and no loss or metric uses it{did_you_mean(entry, known)}"
            )
        if is_generated(source):
            # Held-out rows must not change with the seed of a run.
            own_seed = split.name == "train" and not fractions(self.request.settings)
            seed = self.request.seed if own_seed else self.request.settings.split_seed
            split.generated[entry] = Generated(source, seed, split.name, entry)
        elif is_path(source):
            if is_table(source):
                raise DslcError(f'a table is a whole split, as in "{split.name}": "a.csv"')
            split.arrays[entry] = array_files.read_array(self.root / source)
        elif not isinstance(source, Mapping):
            split.arrays[entry] = as_array(source, what)
        elif source.get("kind") == "inline":
            split.arrays[entry] = as_array(source["values"], what)
            if split.arrays[entry].ndim == 1:
                split.flat.add(entry)
        elif source.get("kind") == "text":
            self._read_text(split, entry, self.root / source["file"])
        else:
            path = self.root / source["file"]
            split.arrays[entry] = array_files.read_npz_array(path, source["key"])

    def _read_npz(self, split: SplitArrays, path: Path) -> None:
        keys = array_files.npz_keys(path)
        needed = [
            name for name, need in self.request.needs.items() if need.required or name in keys
        ]
        for entry in [*self._inputs, *needed]:
            split.arrays[entry] = array_files.read_npz_array(path, entry)

    def _read_folder(self, split: SplitArrays, folder: Path) -> None:
        if len(self._inputs) != 1:
            raise DslcError(
                f"{folder}: images feed one input, and there are {listed(self._inputs)}"
            )
        if not (files := images.image_files(folder)):
            raise DslcError(f"{folder} holds no images")
        declared = self.request.inputs[0]
        split.from_images = True
        split.arrays[declared.name] = images.read_images(files, declared, self.sizes)
        if TARGET in self.request.needs:
            split.arrays[TARGET] = images.class_of_each(files, folder)

    def _read_text(self, split: SplitArrays, entry: str, path: Path) -> None:
        declared = self._inputs.get(entry)
        if declared is None:
            raise DslcError("text feeds an input, and gives the target too")
        length = declared.shape[1] if declared.batched and len(declared.shape) == 2 else None
        if not isinstance(length, int) or declared.holds_floats:
            raise DslcError(
                f'input {entry!r} reads text, so it needs "dtype": "int32" and the shape '
                '["batch", N], where N is a number or one of model.dims'
            )
        characters = text.read_text(path, self.request.settings.encoding)
        self.alphabet = self.alphabet or "".join(sorted(set(characters)))
        tokens = text.encode_text(characters, self.alphabet, str(path))
        split.arrays[entry] = text.cut_into_runs(tokens[:-1], length, str(path))
        if TARGET in self.request.needs:
            following = text.cut_into_runs(tokens[1:], length, str(path))
            split.arrays.setdefault(TARGET, following)

    def _check_complete(self, split: SplitArrays) -> None:
        required = [name for name, need in self.request.needs.items() if need.required]
        for entry in [*self._inputs, *required]:
            if entry not in split.arrays and entry not in split.generated:
                raise DslcError(f"there is no source for {entry!r}; add one")

    def _shape_inputs(self, split: SplitArrays) -> None:
        """Given arrays come first, since generated ones take their sizes from them."""
        for declared in sorted(self.request.inputs, key=lambda each: each.name in split.generated):
            with within(*self.request.place_of(split.name, declared.name)):
                self._shape_input(split, declared)

    def _shape_input(self, split: SplitArrays, declared: Input) -> None:
        name, what = declared.name, repr(declared.name)
        if name in split.generated:
            values = self._draw(split, declared)
        else:
            values = checked_numbers(split.arrays[name], declared.dtype, what)
        if name in split.flat:
            values = self._unflatten(values, declared, what)
        values = split.arrays[name] = fit_shape(values, declared.shape, self.sizes, what)
        if declared.batched:
            if split.rows not in (None, len(values)):
                raise DslcError(f"{what} has {len(values)} rows; other inputs, {split.rows}")
            split.rows = len(values)

    def _known_shape(self, declared: Input) -> list[int]:
        """The input's shape, with -1 for the batch and for what is not bound yet."""
        return [
            self.sizes.get(size, -1) if isinstance(size, str) else size for size in declared.shape
        ]

    def _unflatten(self, values: Array, declared: Input, what: str) -> Array:
        try:
            return values.reshape(self._known_shape(declared))
        except ValueError:
            raise DslcError(
                f"{what}: {values.size} values do not fill {spelled(declared.shape)} in exactly "
                "one way; check their number, or nest them by row"
            ) from None

    def _draw(self, split: SplitArrays, declared: Input) -> Array:
        generated, shape = split.generated[declared.name], self._known_shape(declared)
        own_rows = generated.source.get("rows")
        if declared.batched:
            shape[0] = own_rows or self.request.settings.rows or split.rows or -1
        elif own_rows and shape[:1] in ([-1], [own_rows]):
            shape[0] = own_rows
        elif own_rows:
            raise OptionError("the input's shape fixes its size; drop `rows`", "rows")
        if -1 in shape:
            size = declared.shape[shape.index(-1)]
            way_out = "set data.rows" if size == BATCH else f"give {size!r} a size in model.dims"
            raise DslcError(f"{declared.name!r} is generated, so {way_out}")
        return generated.draw(tuple(shape), declared.dtype)
