"""What can still be checked of a faulty spec, so that all of its faults are listed at once.

Each faulty part gets a stand-in that raises no error of its own, and keeps the checks that depend
on it from running.
"""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from dslc.layers import Layer
from dslc.layers.registry import parse_layer
from dslc.layers.wiring import Unreadable
from dslc.options import OptionError
from dslc.spec.document import child, items
from dslc.spec.v1 import SpecV1
from dslc_runtime.problems import Problem

UNBOUND = "?"  # a size that only data could bind


def salvage(root: dict[str, Any], problems: Sequence[Problem]) -> SpecV1 | None:
    """None if not even the names of the inputs, the layers and the blocks can be made out."""

    def sound(*path: str | int) -> bool:
        return not any(each.path[: len(path)] == path[: len(each.path)] for each in problems)

    def sound_keys(section: str, *keys: str) -> dict[str, Any]:
        found = {key: child(root.get(section), key) for key in keys if sound(section, key)}
        return {key: value for key, value in found.items() if value is not None}

    is_sized = all(sound("model", key) for key in ("batch", "dtype", "dims"))
    inputs = items(root.get("inputs"))
    kept: dict[str, Any] = {
        "schema_version": 1,
        "model": {"name": "?", "batch": 1}
        | sound_keys("model", "batch", "dtype", "dims", "weights", "ensemble"),
        "inputs": [
            each
            if is_sized and sound("inputs", index)
            else {"name": child(each, "name"), "shape": [UNBOUND]}
            for index, each in enumerate(inputs)
        ],
        "layers": _layers(root),
        "blocks": root.get("blocks", {}),
    }
    if isinstance(kept["blocks"], dict):
        kept["blocks"] = {
            name: {"inputs": child(block, "inputs"), "layers": _layers(block)}
            for name, block in kept["blocks"].items()
        }
    # The loss and the metrics say what the data must hold. A misspelt key may be one of them.
    scoring = [("outputs",), ("loss",), ("training", "metrics"), ("training", "early_stopping")]
    misspelt = {each.path[:-1] for each in problems if each.message.startswith("unknown key")}
    knows_needs = all(sound(*path) for path in scoring) and not (
        (() in misspelt and not {"loss", "training"} <= root.keys())
        or (("training",) in misspelt and not child(root.get("training"), "metrics"))
    )
    if knows_needs and root.get("loss"):
        training = {"steps": 1} | sound_keys("training", "metrics", "early_stopping")
        kept |= {"loss": root["loss"], "optimizer": {"kind": "sgd"}, "training": training}
        kept["outputs"] = root.get("outputs")
        if is_sized and sound("inputs") and sound("data"):
            kept["data"] = root.get("data")
    try:
        return SpecV1.model_validate(kept)
    except ValidationError:
        return None


def _layers(body: Any) -> list[Layer]:
    return [_layer(value) for value in items(child(body, "layers"))]


def _layer(value: Any) -> Layer:
    try:
        return parse_layer(value)
    except (ValidationError, OptionError):
        name = child(value, "name")
        return Unreadable(kind="", name=name if name and isinstance(name, str) else None)
