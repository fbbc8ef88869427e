"""Handing data to an engine."""

from collections.abc import Iterable

import numpy as np

from dslc_runtime import names
from dslc_runtime.data.split import Entry, Split
from dslc_runtime.engine import Engine
from dslc_runtime.plan import IndexLimit


def bind_split(engine: Engine, split_name: str, split: Split) -> None:
    engine.bind(names.rows(split_name), split.rows)
    for name, entry in split.entries.items():
        engine.bind(names.data(split_name, name), entry.values)
        if entry.scaling is not None:
            wide = np.result_type(entry.values.dtype, entry.dtype)
            engine.bind(names.mean(name), np.asarray(entry.scaling.mean, wide, order="C"))
            engine.bind(names.scale(name), np.asarray(entry.scaling.scale, wide, order="C"))


def check_indices(split: Split, limits: Iterable[IndexLimit]) -> None:
    """Kernels trust their indices, so none that is out of range may get past this."""
    for limit in limits:
        if limit.entry not in split.entries:
            continue
        entry = split.entries[limit.entry]
        values = entry.values if limit.row is None else entry.values[limit.row]
        if limit.columns is not None:
            values = values.reshape(len(values), -1)[:, limit.columns]
        if limit.from_end:
            values = np.where((values < 0) & (values >= -limit.limit), 0, values)
        part = Split({limit.entry: Entry(values, entry.dtype)}, split.rows)
        part.check_indices(limit.entry, limit.limit, limit.user)


def batch_sizes(rows: int, batch: int | None) -> list[int]:
    """The sizes that `rows` are cut into: a full batch, and perhaps a shorter last one."""
    full = min(batch or rows, rows)
    return [full, rows % full] if rows % full else [full]
