"""The network and the training that suit a table.

It is an ensemble of small networks, after RealMLP (Holzmüller et al. 2024), on numbers that are
also cut into bins (Gorishniy et al. 2022). `tests/bench/tables.py` measures it.
"""

import math
from collections.abc import Mapping
from typing import Any

from dslc.starter.choices import Choices, Feature
from dslc_runtime.data.tables.guessing import MOST_CATEGORIES
from dslc_runtime.engine import Array

Json = dict[str, Any]

_FEWEST_ROWS_FOR_FOLDS = 40
_MOST_ROWS_FOR_EIGHT = 100_000
_BINS_OF_A_NUMBER = 12
_STEPS = 1200  # for a table of up to `_USUAL_ROWS`; beyond that, they grow with the square root
_USUAL_ROWS = 3000
_WIDTH = 128


def table_spec(
    name: str, rows: int, class_sizes: Array | None, data: Json, choices: Choices
) -> Json:
    """Its last layer is the linear one that gives the prediction."""
    members = 8 if rows <= _MOST_ROWS_FOR_EIGHT else 4
    ensemble, batch = {"members": members}, _batch(rows)
    epochs = _epochs(rows, batch)
    training: Json = {"epochs": epochs, "seed": 1, "metrics": _metrics(class_sizes)}
    if rows >= _FEWEST_ROWS_FOR_FOLDS:
        ensemble["folds"] = members
        training["early_stopping"] = {"patience": max(3, epochs // 5)}
        choices.notes.append(
            f"{members} networks will train; each holds out its own part of the rows, and those "
            "give the validation score"
        )
    inputs, layers, columns = _encoders(choices.features)
    for number in (1, 2):
        hidden = {"kind": "linear", "out_features": _WIDTH, "activation": "relu"}
        layers.append({"name": f"hidden{number}", **hidden})
    outputs = 1 if class_sizes is None else "classes"
    return {
        "schema_version": 1,
        "model": {"name": name or "model", "batch": batch, "ensemble": ensemble},
        "inputs": inputs,
        "layers": [*layers, {"name": "output", "kind": "linear", "out_features": outputs}],
        "loss": {"kind": "mse" if class_sizes is None else "cross_entropy"},
        "optimizer": {
            "kind": "adamw",
            "learning_rate": 0.012,
            "betas": [0.9, 0.95],
            "weight_decay": 0.1,
            "l1_decay": 0.03,
            "ema_decay": 0.98,
            "schedule": {"kind": "cosine"},
        },
        "training": training,
        "data": {**data, "columns": {**data["columns"], **columns}},
    }


def calibrated(spec: Json) -> Json:
    """A classifier that has rows to validate on ends in a temperature."""
    if spec["loss"]["kind"] != "cross_entropy" or "folds" not in spec["model"]["ensemble"]:
        return spec
    return {**spec, "layers": [*spec["layers"], {"name": "calibrated", "kind": "temperature"}]}


def _encoders(features: Mapping[str, Feature]) -> tuple[list[Json], list[Json], Json]:
    """The inputs, the layers that make one row of features of them, and their columns."""
    large = [name for name, each in features.items() if _is_large_category(each)]
    inputs: list[Json] = []
    layers: list[Json] = []
    if len(large) < len(features) or not large:
        shape = ["batch", "features"]
        inputs.append({"name": "x", "shape": shape, "normalize": "robust", "flag_gaps": True})
        layers.append({"name": "clipped", "kind": "formula", "formula": "x / sqrt(1 + x**2 / 9)"})
    if bins := _bins(features):
        options = {"input": "x", "bins": bins, "height": 0.3, "centered": True}
        layers.append({"name": "binned", "kind": "piecewise_linear", **options})
    columns = {f"category{number}": name for number, name in enumerate(large, 1)}
    for name in columns:
        inputs.append({"name": name, "shape": ["batch"], "vocabulary": f"{name}_values"})
        options = {"input": name, "num_embeddings": f"{name}_values", "embedding_dim": 8}
        layers.append({"name": f"{name}_vector", "kind": "embedding", **options, "init": "zeros"})
    if len(layers) > 1:
        parts = [layer["name"] for layer in layers]
        layers.append({"name": "joined", "kind": "concat", "inputs": parts, "dim": 1})
    return inputs, [*layers, {"name": "scaled", "kind": "scale", "rate": 4}], columns


def _is_large_category(feature: Feature) -> bool:
    return feature.kind == "category" and feature.distinct > MOST_CATEGORIES


def _bins(features: Mapping[str, Feature]) -> int:
    """A wide table gets fewer for each number, since they set the cost of the first layer."""
    steps = [x.distinct - 1 for x in features.values() if x.kind != "category" and x.distinct > 2]
    dates = sum(x.kind == "date" for x in features.values())
    numbers = len(steps) + 4 * dates  # which have cycles too
    room = sum(steps) + 4 * dates * _BINS_OF_A_NUMBER
    return min(room, _BINS_OF_A_NUMBER * numbers, max(256, 4 * numbers))


def _batch(rows: int) -> int:
    """One that leaves no last batch of just a few rows, whose gradient would be mostly noise."""
    usual = 64 if rows < 600 else 128 if rows < 20_000 else 256
    near = (usual + step * usual // 16 for step in (0, -1, 1, -2, 2, -3, 3, -4, 4))
    return next((size for size in near if (rows - 1) % size >= size // 2), usual)


def _epochs(rows: int, batch: int) -> int:
    seen = _STEPS * min(batch, 128) * math.sqrt(max(1, rows / _USUAL_ROWS))
    return min(200, max(5, round(seen / rows)))


def _metrics(class_sizes: Array | None) -> list[str]:
    if class_sizes is None:
        return ["mae", "rmse", "r2"]
    has_auc = len(class_sizes) == 2 and class_sizes.min() >= 3
    return ["accuracy", "f1", *["roc_auc"] * bool(has_auc)]
