"""Noticing values that lie far outside what training saw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dslc_runtime.data.column import Column
from dslc_runtime.data.split import Entry, Scaling
from dslc_runtime.data.storage import chunks
from dslc_runtime.engine import Array

FAR = 2.0  # outside the training range, in widths of that range
FAR_UNDER_LOG1P = 0.5  # as predictions then grow exponentially


@dataclass(frozen=True)
class UsualRange:
    """`low` and `high` are the ends of the training range, and broadcast against the rows.

    For a table they have a value for each of `columns`, and the places say where those are.
    """

    low: Array
    high: Array
    span: Array  # between them; infinite where no value has an effect
    columns: Sequence[Column] = ()
    stored_places: Array | None = None
    feature_places: Array | None = None
    width: int = 0  # of all the features

    @classmethod
    def of_array(cls, limits: Any, scaling: Scaling | None) -> "UsualRange":
        low, high = (np.array(each, np.float64) for each in limits)
        span = high - low
        if scaling and low.ndim:
            span = np.where(scaling.scale == 0, np.inf, span)
        return cls(low, high, span)

    @classmethod
    def of_table(cls, columns: Sequence[Column]) -> "UsualRange | None":
        chosen = [place for place, column in enumerate(columns) if column.limits]
        if not chosen:
            return None
        low, high = np.array([columns[place].limits for place in chosen]).T
        stored = np.cumsum([0, *(column.stored_width for column in columns)])[chosen]
        features = np.cumsum([0, *(column.features for column in columns)])
        kept = [columns[place] for place in chosen]
        return cls(low, high, high - low, kept, stored, features[chosen], int(features[-1]))

    def far_values(self, entry: Entry, name: str, spans: float) -> Iterator[str]:
        """A phrase for each column that holds a value so many spans outside its range."""
        floor, ceiling = self.low - spans * self.span, self.high + spans * self.span
        is_coded = entry.expansion and entry.expansion.one_hots
        found: dict[int, float] = {}
        for chunk in chunks(entry.values):
            if self.columns:
                rows = chunk if is_coded else chunk.reshape(-1, self.width)
                chunk = rows[:, self.stored_places if is_coded else self.feature_places]
            if (far := (chunk < floor) | (chunk > ceiling)).any():
                by_column = self.low.ndim > 0 or chunk.ndim == 2
                others = tuple(axis for axis in range(chunk.ndim) if axis != 1)
                for place in np.flatnonzero(far.any(others)).tolist() if by_column else [-1]:
                    values = chunk[:, place][far[:, place]] if by_column else chunk[far]
                    found.setdefault(place, float(values[0]))
        for place, value in sorted(found.items()):
            yield self._phrase(name, place, value)

    def _phrase(self, name: str, place: int, value: float) -> str:
        low, high = (each.flat[place if each.ndim else 0] for each in (self.low, self.high))
        numbers = f"({value:g}, against {low:g} to {high:g})"
        if not self.columns:
            part = (
                "" if place < 0 else f"{'channel' if self.low.ndim > 1 else 'column'} {place} of "
            )
            return f"{part}input {name!r} {numbers}"
        column = self.columns[place]
        is_plain = column.kind == "number" and not column.by_series
        return f"column {column.name!r} {numbers if is_plain else ''}".rstrip()
