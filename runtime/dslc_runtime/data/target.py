"""The target: its classes, or the transform between its own units and the network's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dslc_runtime.data.scaling import fit_scaling
from dslc_runtime.data.shapes import refuse_any
from dslc_runtime.data.split import Scaling
from dslc_runtime.data.storage import allocate, chunks
from dslc_runtime.engine import Array

SeriesStatistics = Mapping[str, Sequence[float]]
"""A column's mean and deviation in each series, by the series' name."""


@dataclass(frozen=True)
class Target:
    """`kind` is a `Need`'s. Classes have `names`, unless the data numbered them itself."""

    kind: str
    count: int = 0  # of classes
    names: Sequence[str] | None = None
    columns: Sequence[str] = ()
    transform: str = "none"
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    probabilities: bool = False  # whether the first output holds those, in place of logits
    label_dtype: str | None = None  # of the classes in the training data, unless they were texts
    by_series: Sequence[SeriesStatistics] = ()  # of each column, after any log1p

    def fitted_to(
        self, values: Array, rows: Array | None, by_column: bool, counted: Array | None = None
    ) -> "Target":
        """Only values that are `counted`, if that is given, are measured."""
        if self.transform != "standard":
            return self
        if counted is None:
            scalings = [
                fit_scaling("standard", values, rows, values.ndim - 1 if by_column else None)
            ]
        else:
            if rows is not None:
                values, counted = values[rows], counted[rows]
            parts = zip(values.T, counted.T, strict=True) if by_column else [(values, counted)]
            kept = (part[where] if where.any() else np.zeros(1) for part, where in parts)
            scalings = [fit_scaling("standard", each, None, None) for each in kept]
        mean = np.concatenate([each.mean.ravel() for each in scalings])
        scale = np.concatenate([each.scale.ravel() for each in scalings])
        return replace(self, mean=mean.tolist(), std=(1 / np.where(scale, scale, 1)).tolist())

    def transformed(
        self, values: Array, dtype: str, what: str, by_series: Scaling | None = None
    ) -> Array:
        """`by_series` has the shape of `values`."""
        if self.transform == "none":
            return values
        if self.transform == "log1p":
            refuse_any(values, lambda part: part <= -1, what, "log1p needs values above -1")
        result, start = allocate(values.shape, dtype), 0
        for own, seen in zip(chunks(values), chunks(result), strict=True):
            wide, rows = own.astype(np.float64), slice(start, start := start + len(own))
            wide = np.log1p(wide) if self.transform == "log1p" else wide
            if by_series:
                wide = (wide - by_series.mean[rows]) * by_series.scale[rows]
            seen[...] = (wide - self.mean) / self.std
        return result

    def restored(self, seen: Array, by_series: Scaling | None = None) -> Array:
        """`by_series` is by row and column."""
        assert by_series or not self.by_series, "these values are in each series' own units"
        values = np.asarray(seen, np.float64).reshape(-1, len(self.mean)) * self.std + self.mean
        if by_series:
            rows, columns = by_series.mean.shape
            values = values.reshape(rows, -1, columns) / by_series.scale[:, None]
            values += by_series.mean[:, None]
        with np.errstate(over="ignore"):
            values = np.expm1(values) if self.transform == "log1p" else values
        return np.asarray(values.reshape(np.shape(seen)))

    def labels(self, classes: Array) -> Array:
        """These classes as the training data had them. Those that it lacked go by their numbers."""
        if not self.names:
            return classes
        names = np.array([*self.names, *map(str, range(len(self.names), classes.max() + 1))])
        if self.label_dtype == "bool":
            names = np.char.lower(names) == "true"
        return np.asarray(names.astype(self.label_dtype or str)[classes])


def sorted_names(names: Iterable[str]) -> list[str]:
    """By value if all are numbers, and otherwise by code point."""
    by_code_point = sorted(set(names))
    try:
        values = {name: float(name.replace(",", ".")) for name in by_code_point}
    except ValueError:
        return by_code_point
    if not np.isfinite(list(values.values())).all():
        return by_code_point
    return sorted(by_code_point, key=values.__getitem__)
