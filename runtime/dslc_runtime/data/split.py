"""Data as the trainer takes it: arrays that may be mapped, and the rows to use from them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dslc_runtime.data.expansion import Expansion
from dslc_runtime.data.history import History
from dslc_runtime.engine import Array

_CHUNK_VALUES = 1 << 19


@dataclass(frozen=True)
class Scaling:
    """`(x - mean) * scale`. Both are float64, and broadcast against a batch."""

    mean: Array
    scale: Array

    def of_rows(self, rows: Array) -> "Scaling":
        return Scaling(self.mean[rows], self.scale[rows])


@dataclass(frozen=True)
class Entry:
    """An input, a target or a mask.

    `values` is C-contiguous, and keeps the dtype that it was stored in, so that a large file is
    never copied. The network sees `seen(take(rows))`, or all of it if it is not `batched`.
    """

    values: Array
    dtype: np.dtype[Any]
    batched: bool = True
    scaling: Scaling | None = None
    expansion: Expansion | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """Of all its rows, once expanded."""
        if self.expansion is None:
            return self.values.shape
        windows = self.expansion.windows
        return (len(windows.starts if windows else self.values), *self.expansion.shape)

    @property
    def unscaled_dtype(self) -> np.dtype[Any]:
        return self.expansion.dtype if self.expansion else self.values.dtype

    def reshaped(self, shape: tuple[int, ...]) -> "Entry":
        if shape == self.shape:
            return self
        if self.expansion is None:
            return replace(self, values=self.values.reshape(shape))
        return replace(self, expansion=replace(self.expansion, shape=shape[1:]))

    def take(self, rows: Array) -> Array:
        """These rows, expanded but not scaled; or all of an entry that is not batched."""
        if not self.batched:
            return self.values
        return self.expansion.take(self.values, rows) if self.expansion else self.values[rows]

    def chunks(self, rows: Array) -> Iterator[Array]:
        """The same, a few megabytes at a time."""
        step = max(1, _CHUNK_VALUES // max(1, math.prod(self.shape[1:])))
        for start in range(0, len(rows) if self.batched else 1, step):
            yield self.take(rows[start : start + step])

    def seen(self, values: Array) -> Array:
        """Scale in the wider of the two dtypes, so that large offsets cost no precision."""
        if self.scaling is not None:
            wide = np.result_type(values.dtype, self.dtype)
            mean, scale = self.scaling.mean.astype(wide), self.scaling.scale.astype(wide)
            values = (values.astype(wide) - mean) * scale
        return values.astype(self.dtype)


@dataclass(frozen=True)
class Split:
    """`rows` (int64) indexes the batched entries, which splits cut from one file share.

    Where no entry is batched, `rows` is `[0]`: an epoch is one step. `labels` tell the rows
    of a prediction apart: by image file, by a window's time, or by columns that the user keeps.
    Where each series has a scale of its own, `series_scaling` has the target's, by row and column.
    """

    entries: Mapping[str, Entry]
    rows: Array
    labels: Mapping[str, Array] = field(default_factory=dict)
    series_scaling: Scaling | None = None
    history: History | None = None  # if the rows are windows

    def __len__(self) -> int:
        return len(self.rows)

    def stored(self, name: str) -> Array:
        """This split's part of an entry, unscaled."""
        return self.entries[name].take(self.rows)

    def batch(self, start: int = 0, stop: int | None = None) -> dict[str, Array]:
        """What the network sees of some of the rows."""
        rows = self.rows[start:stop]
        return {name: entry.seen(entry.take(rows)) for name, entry in self.entries.items()}
