"""Cutting validation and test rows from the training rows."""

from collections.abc import Mapping

import numpy as np

from dslc_runtime.data.request import Settings
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError
from dslc_runtime.problems import SpecError


def fractions(settings: Settings) -> dict[str, float]:
    """The test rows are cut first, so they stay the same whatever validation takes."""
    parts = {"test": settings.test, "validation": settings.validation}
    return {name: part for name, part in parts.items() if isinstance(part, float)}


def cut(
    rows: Array,
    settings: Settings,
    *,
    classes: Array | None = None,
    groups: Array | None = None,
    times: Array | None = None,
) -> dict[str, Array]:
    """The rows of each split, in rising order. The keywords give a value for each of `rows`."""
    shares = fractions(settings)
    if not shares:
        return {"train": rows}
    if not all(share > 0 for share in shares.values()) or sum(shares.values()) >= 1:
        raise DslcError("the fractions `validation` and `test` must be above 0, and sum below 1")
    # NumPy keeps this generator's stream the same in every version.
    stream = np.random.RandomState(settings.split_seed)
    if times is not None:
        parts = _by_blocks(np.unique(-times, return_inverse=True)[1], shares)
    elif groups is not None:
        distinct, numbers = np.unique(groups, return_inverse=True)
        parts = _by_blocks(stream.permutation(len(distinct))[numbers], shares)
    else:
        parts = _by_class(np.zeros(len(rows)) if classes is None else classes, shares, stream)
    splits = {name: rows[parts == number] for number, name in enumerate([*shares, "train"])}
    for name, chosen in splits.items():
        if len(chosen) == 0:
            raise SpecError.at(
                ("data", name),
                f"cutting {len(rows)} rows leaves none for `{name}`; "
                "add rows (or groups), or change the fractions",
            )
    return splits


def _by_blocks(blocks: Array, shares: Mapping[str, float]) -> Array:
    """Hand out whole blocks in their order, stopping as near to each share as they allow."""
    ends = np.cumsum(np.bincount(blocks))
    stops = [0]
    for share in np.cumsum(list(shares.values())):
        nearest = int(np.abs(ends - share * len(blocks)).argmin()) + 1
        stops.append(max(nearest, stops[-1] + 1))
    return np.searchsorted(stops[1:], blocks, side="right")


def _by_class(classes: Array, shares: Mapping[str, float], stream: np.random.RandomState) -> Array:
    """Each class gives each split its share: at least one row, unless training would have none."""
    shuffled = stream.permutation(len(classes))
    order = shuffled[np.argsort(classes[shuffled], kind="stable")]
    counts = np.unique(classes, return_counts=True)[1]
    place_in_class = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    parts = np.zeros(len(order), np.int8)
    taken = np.zeros_like(counts)
    for share in shares.values():
        # Rounding the running total, and not each class, keeps the split's size exact.
        wanted = np.diff(np.round(np.cumsum(counts) * share), prepend=0).astype(np.int64)
        taken = np.minimum(taken + np.maximum(wanted, 1), counts - 1)
        parts[order] += place_in_class >= np.repeat(taken, counts)
    return parts
