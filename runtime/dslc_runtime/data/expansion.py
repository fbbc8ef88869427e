"""Rows that are stored in less space than the network takes them in."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dslc_runtime.engine import Array


@dataclass(frozen=True)
class OneHots:
    """Both are int32, and have a value for each feature."""

    columns: Array  # the stored column that it comes from
    codes: Array  # the category's code that sets it, or -1 if it is the stored value itself


@dataclass(frozen=True)
class Windows:
    """Row `n` is `length` stored rows, from `starts[n]` (int64) on."""

    starts: Array
    length: int


@dataclass(frozen=True)
class Expansion:
    """A training program does this to its own batch. To predict, the host does."""

    shape: tuple[int, ...]  # of a row, once expanded
    dtype: np.dtype[Any]
    windows: Windows | None = None
    one_hots: OneHots | None = None
    divisor: float = 1.0  # of pixels to predict on; in training, their scaling includes it

    def take(self, stored: Array, rows: Array) -> Array:
        if self.windows:
            rows = self.windows.starts[rows, None] + np.arange(self.windows.length)
        values = stored[rows]
        if self.one_hots:
            values, codes = values[..., self.one_hots.columns], self.one_hots.codes
            values = np.where(codes < 0, values, values == codes)
        values = values.astype(self.dtype, copy=False).reshape(len(rows), *self.shape)
        return values if self.divisor == 1 else values / self.divisor
