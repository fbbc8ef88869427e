"""The target: its classes, or the transform between its own units and the network's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dslc_runtime.data.scaling import fit_scaling
from dslc_runtime.data.shapes import refuse_any
from dslc_runtime.data.storage import allocate, chunks
from dslc_runtime.engine import Array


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

    def fitted_to(self, values: Array, rows: Array | None, by_column: bool) -> "Target":
        if self.transform != "standard":
            return self
        scaling = fit_scaling("standard", values, rows, values.ndim - 1 if by_column else None)
        mean, std = scaling.mean.ravel(), 1 / scaling.scale.ravel()
        return replace(self, mean=mean.tolist(), std=std.tolist())

    def transformed(self, values: Array, dtype: str, what: str) -> Array:
        if self.transform == "none":
            return values
        if self.transform == "log1p":
            refuse_any(values, lambda part: part <= -1, what, "log1p needs values above -1")
        result = allocate(values.shape, dtype)
        for own, seen in zip(chunks(values), chunks(result), strict=True):
            wide = own.astype(np.float64)
            seen[...] = np.log1p(wide) if self.transform == "log1p" else self._standard(wide)
        return result

    def _standard(self, values: Array) -> Array:
        return np.asarray((values - self.mean) / self.std)

    def restored(self, seen: Array) -> Array:
        values = np.asarray(seen, np.float64)
        if self.transform == "log1p":
            return np.expm1(values)
        columns = values.reshape(-1, len(self.mean))
        return np.asarray(columns * self.std + self.mean).reshape(values.shape)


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
