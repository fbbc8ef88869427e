"""Dealing the training rows into the folds that an ensemble's members hold out."""

from dataclasses import replace

import numpy as np

from dslc_runtime.data.dataset import Dataset
from dslc_runtime.data.request import FOLD, TARGET
from dslc_runtime.data.split import Entry
from dslc_runtime.engine import Array
from dslc_runtime.problems import SpecError

_PLACE = ("model", "ensemble", "folds")


def with_folds(dataset: Dataset, folds: int) -> Dataset:
    """Without validation rows of its own, a dataset validates on its training rows' folds."""
    train, settings = dataset.splits["train"], dataset.request.settings
    stored = [entry.shape[0] for entry in train.entries.values() if entry.batched]
    if not stored or len(train) < folds:
        raise SpecError.at(_PLACE, f"needs at least {folds} training rows; lower it, or remove it")
    is_validated = "validation" in dataset.splits
    if not is_validated and (settings.time_column or settings.group_column or settings.window):
        raise SpecError.at(
            _PLACE,
            "folds are drawn at random, so they would flatter a model of times or groups; "
            "set data.validation, say to 0.2",
        )
    if dataset.generated.get("train"):
        raise SpecError.at(_PLACE, "generated data has no folds; remove it")
    numbers = np.zeros(stored[0], np.int32)
    numbers[train.rows[_dealing_order(dataset)]] = np.arange(len(train)) % folds
    train = replace(train, entries={**train.entries, FOLD: Entry(numbers, numbers.dtype)})
    others = {name: split for name, split in dataset.splits.items() if name != "train"}
    return replace(dataset, splits={"train": train, "validation": train, **others})


def _dealing_order(dataset: Dataset) -> Array:
    """Shuffled, and then sorted by the target, so that each fold gets its share of every value."""
    train = dataset.splits["train"]
    order = np.random.RandomState(dataset.request.settings.split_seed).permutation(len(train))
    target = train.entries.get(TARGET)
    if target is None or not target.batched or np.prod(target.shape[1:]) != 1:
        return order
    return order[np.argsort(train.stored(TARGET).ravel()[order], kind="stable")]
