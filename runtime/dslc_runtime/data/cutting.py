"""Cutting validation and test rows from the training rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from dslc_runtime.data.request import Settings, Source
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError
from dslc_runtime.problems import SpecError


@dataclass(frozen=True)
class Fold:
    """As `Settings.test`: one of `count` parts of the rows, once the share `unused` is cut off."""

    index: int
    count: int
    unused: float = 0.0


def fractions(settings: Settings) -> dict[str, float]:
    """The test rows are cut first, so they stay the same whatever validation takes."""
    test = 1 / settings.test.count if isinstance(settings.test, Fold) else settings.test
    parts = {"test": test, "validation": settings.validation}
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
    if isinstance(settings.test, Fold):
        return _with_fold(rows, settings, {"classes": classes, "groups": groups, "times": times})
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


def _with_fold(rows: Array, settings: Settings, keys: dict[str, Array | None]) -> dict[str, Array]:
    def cut_of(places: Array, test: float | None, validation: Source) -> dict[str, Array]:
        stated = replace(settings, test=test, validation=validation)
        return cut(places, stated, **{name: _at(each, places) for name, each in keys.items()})

    fold: Fold = settings.test
    used = cut_of(np.arange(len(rows)), fold.unused or None, None)["train"]
    classes, groups, times = (_at(each, used) for each in keys.values())
    stream = np.random.RandomState(settings.split_seed)
    if times is not None:  # a fold is a stretch of time, and only earlier rows train
        distinct, numbers = np.unique(times, return_inverse=True)
        folds = numbers * (fold.count + 1) // len(distinct) - 1
    elif groups is not None:
        distinct, numbers = np.unique(groups, return_inverse=True)
        folds = stream.permutation(len(distinct))[numbers] % fold.count
    else:  # dealt in turn, a class at a time
        order = stream.permutation(len(used))
        if classes is not None:
            order = order[np.argsort(classes[order], kind="stable")]
        folds = np.argsort(order) % fold.count
    if len(np.unique(folds[folds >= 0])) < fold.count:
        raise DslcError(f"there are too few rows, groups or times for {fold.count} folds")
    others = used[folds != fold.index if times is None else folds < fold.index]
    parts = {"test": used[folds == fold.index], **cut_of(others, None, settings.validation)}
    return {name: rows[places] for name, places in parts.items()}


def _at(values: Array | None, places: Array) -> Array | None:
    return None if values is None else values[places]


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
