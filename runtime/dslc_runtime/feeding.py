"""Handing data to an engine."""

from collections.abc import Iterable

import numpy as np

from dslc_runtime import names
from dslc_runtime.data.split import Split
from dslc_runtime.engine import Engine
from dslc_runtime.errors import DslcError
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
        if values.size:
            _require_within(int(values.min()), int(values.max()), limit)


def _require_within(lowest: int, highest: int, limit: IndexLimit) -> None:
    if lowest < 0 or highest >= limit.limit:
        bad = lowest if lowest < 0 else highest
        way_out = "indices start at 0" if bad < 0 else f"it needs a size of {bad + 1}"
        raise DslcError(
            f"'{limit.entry}' holds the value {bad}, "
            f"but {limit.user} takes 0 to {limit.limit - 1}: {way_out}"
        )


def batch_sizes(rows: int, batch: int | None) -> list[int]:
    """The sizes that `rows` are cut into: a full batch, and perhaps a shorter last one."""
    full = min(batch or rows, rows)
    return [full, rows % full] if rows % full else [full]
