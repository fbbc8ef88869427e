"""Data as the trainer takes it: arrays that may be mapped, and the rows to use from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dslc_runtime.engine import Array


@dataclass(frozen=True)
class Scaling:
    """`(x - mean) * scale`. Both are float64, and broadcast against a batch."""

    mean: Array
    scale: Array


@dataclass(frozen=True)
class Entry:
    """An input, a target or a mask.

    `values` is C-contiguous, and keeps the dtype that it was stored in, so that a large file is
    never copied. The network sees `seen(values[rows])`, or all of it if it is not `batched`.
    """

    values: Array
    dtype: np.dtype[Any]
    batched: bool = True
    scaling: Scaling | None = None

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
    of a prediction apart where they are not a file's rows: by image file, or by a window's time.
    """

    entries: Mapping[str, Entry]
    rows: Array
    labels: Mapping[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def stored(self, name: str) -> Array:
        """This split's part of an entry, unscaled."""
        entry = self.entries[name]
        return entry.values[self.rows] if entry.batched else entry.values

    def batch(self, start: int = 0, stop: int | None = None) -> dict[str, Array]:
        """What the network sees of some of the rows."""
        rows = self.rows[start:stop]
        return {
            name: entry.seen(entry.values[rows] if entry.batched else entry.values)
            for name, entry in self.entries.items()
        }
