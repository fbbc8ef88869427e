"""What may differ between a stored run and the one that resumes it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from dslc_runtime.data import Preprocessing
from dslc_runtime.errors import DslcError
from dslc_runtime.problems import JsonPath

# These do not change the steps that were taken.
FREE_SETTINGS = {
    "$schema",
    "data.root",
    "model.weights",
    "training.checkpoint_every",
    "training.log_every",
    "training.metrics",
}
LENGTHS = {"training.epochs", "training.steps"}
_LISTS_OF_OBJECTS = ("inputs", "layers", "loss", "optimizer")


def unstated(filled: Any, written: Any, path: str = "") -> list[str]:
    """The settings of a filled-in spec that its writer left out."""
    if isinstance(filled, dict) and isinstance(written, list):  # a list of one
        (written,) = written
    if isinstance(filled, list) and isinstance(written, list) and path.endswith(_LISTS_OF_OBJECTS):
        filled, written = dict(enumerate(filled)), dict(enumerate(written))
    if not (isinstance(filled, dict) and isinstance(written, dict)):
        return []
    found = []
    for key, value in filled.items():
        inner = _joined(path, key)
        found += [inner] if written.get(key) is None else unstated(value, written[key], inner)
    return found


def require_same_run(
    stored: Mapping[str, Any], current: Mapping[str, Any], defaults: Iterable[str], folder: Path
) -> None:
    """Both hold a filled-in `spec`, and the fingerprint of its `data`.

    A default never changes. So one of the current `defaults` that the stored spec lacks, having
    been filled in by an earlier release, is no difference.
    """
    free = FREE_SETTINGS if _ends_with_schedule(current["spec"]) else FREE_SETTINGS | LENGTHS
    left_out = set(defaults)
    changed = [
        dotted
        for path, old in differences(stored["spec"], current["spec"])
        if free.isdisjoint(accumulate(map(str, path), "{}.{}".format))
        and not ((dotted := ".".join(map(str, path))) in left_out and old is None)
    ]
    if not changed and stored["data"] != current["data"]:
        changed = ["the data"]
    if changed:
        raise DslcError(
            f"cannot resume {folder}: {', '.join(changed[:10])} changed since it started; change "
            "it back, or start a new run from its checkpoint with --weights and another --out"
        )


def require_same_scaling(stored: Preprocessing, current: Preprocessing, folder: Path) -> None:
    """A run that began from another's folder kept that one's statistics, and not its own data's."""
    for name in stored.inputs:
        old, new = stored.scaling(name), current.scaling(name)
        if old and new and not all(map(np.allclose, astuple(old), astuple(new))):
            raise DslcError(
                f"cannot resume {folder} this way: it normalizes {name!r} as the run that it "
                f"started from did; use `dslc --run {folder} --resume`"
            )


def _ends_with_schedule(spec: Mapping[str, Any]) -> bool:
    """Whether the run's length shapes its learning rates."""
    optimizer = spec["optimizer"]
    return isinstance(optimizer, dict) and optimizer.get("schedule", {}).get("kind") == "cosine"


def differences(old: Any, new: Any, path: JsonPath = ()) -> Iterator[tuple[JsonPath, Any]]:
    """Each path that differs, with its old value."""
    if old == new:
        return
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        yield path, old
        return
    for key in {**old, **new}:
        if key != "description":
            yield from differences(old.get(key), new.get(key), (*path, key))


def _joined(path: str, key: str | int) -> str:
    return f"{path}.{key}" if path else str(key)
