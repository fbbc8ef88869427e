"""One refusal lists the faults of a spec, its layers and its data, each with its line."""

import json
import shutil

import numpy as np
import pytest

import dslc
from tests.training.support import TESTDATA, classification, command, load, mlp, save

TABLE = """{
  "schema_version": 1,
  "model": {"name": "penguins", "batch": 32},
  "inputs": [{"name": "x", "shape": ["batch", "features"]}],
  "layers": [
    {"name": "hidden", "kind": "linear", "out_features": 8},
    {"name": "out", "kind": "linear", "out_features": "classes"}
  ],
  "loss": {"kind": "cross_entropy"},
  "optimizer": {"kind": "adam", "learning_rate": 0.01},
  "training": {"epochs": 1},
  "data": {
    "train": "penguins.csv",
    "columns": {"target": "species"},
    "column_types": {"year": "category"}
  }
}"""
# Each edit, with the line and the path of its error.
RATE = '"learning_rate"', '"learning_rte"', "10: optimizer.learning_rte"
EPOCHS = '"epochs": 1', '"epochs": 0', "11: training.epochs"
KIND = '"out", "kind": "linear"', '"out", "kind": "liner"', "7: layers[1].kind"
SHAPE = '"linear", "out_features": 8', '"reshape", "shape": [7]', "6: layers[0].shape"
WIDTH = '"classes"', "2", "13: data.train"
FILE = "penguins.csv", "absent.csv", "13: data.train"
TARGET = '"species"', '"specie"', "14: data.columns.target"
TYPE = '"year"', '"yaer"', "15: data.column_types.yaer"
FEATURES = '"features"]', "5]", "4: inputs[0].shape"
STOPPING = '"epochs": 1', '"epochs": 1, "early_stopping": {"patience": 1}'
STOPPING += ("11: training.early_stopping",)
METRIC = '"epochs": 1', '"epochs": 1, "metrics": ["r2"]', "11: training.metrics"
WEIGHTS = '"batch": 32', '"batch": 32, "weights": {"file": "absent"}', "3: model.weights"
STRAY = '"name": "penguins"', '"name": "penguins", "seed": 1', "3: model.seed"
# These hide what depends on them, and cause no second error.
BATCH = '"batch": 32', '"batch": 0', "3: model.batch"
LOSS = '"loss"', '"los"', "9: los"
ENTROPY = "cross_entropy", "cross_entrpy", "9: loss.kind"
TRAIN = '"train"', '"trian"', "13: data.trian"
INPUT = '"shape": ["batch", "features"]', '"shap": 1, "shape": ["batch", 1]', "4: inputs[0].shap"


def places(text, tmp_path):
    (tmp_path / "spec.json").write_text(text)
    printed = command("--check", tmp_path / "spec.json").failed().err
    lines = [line for line in printed.splitlines() if not line.startswith("warning")]
    return [": ".join(line.partition("spec.json:")[2].split(": ")[:2]) for line in lines]


@pytest.mark.parametrize(
    "edits",
    [
        *([each] for each in (WIDTH, FILE, TARGET, FEATURES, WEIGHTS, BATCH, LOSS, TRAIN, INPUT)),
        [STRAY, SHAPE, KIND, RATE, EPOCHS],
        [KIND, RATE, TARGET, TYPE],
        [RATE, WIDTH],
        [RATE, METRIC],
        [STOPPING, WIDTH],
        [WEIGHTS, RATE],
        [BATCH, KIND, ENTROPY, TRAIN],
    ],
    ids=lambda edits: " ".join(place.partition(" ")[2] for *_, place in edits),
)
def test_a_table_and_its_spec(edits, tmp_path):
    shutil.copy(TESTDATA / "penguins.csv", tmp_path)
    text = TABLE
    for old, new, _ in edits:
        text = text.replace(old, new)
    assert places(text, tmp_path) == [place for *_, place in edits]


def test_layers_are_checked_although_the_data_cannot_be_read(tmp_path):
    sources = {"x": "absent.npy", "target": "absent.npz"}
    spec = mlp(between=[{"kind": "permute", "dims": [0]}], data={"train": sources})
    assert [place.partition(" ")[2] for place in places(json.dumps(spec, indent=1), tmp_path)] == [
        "layers[1].dims",
        "data.train.x",
        "data.train.target",
    ]


def test_each_term_of_the_loss(tmp_path):
    terms = [{"kind": "mse", "target": "hidden"}, {"kind": "l1", "target": "x"}]
    data = {"rows": 4, "train": {"x": {"kind": "normal_seeded"}}}
    found = places(json.dumps(mlp(loss=terms, data=data)), tmp_path)
    assert found == ["1: loss[0].target", "1: loss[1].target"]


def test_version_0(tmp_path):
    spec = json.loads((TESTDATA / "tiny_mlp.json").read_text())
    spec["optimizer"]["learning_rate"] = -1
    spec["loss"]["target_shape"] = [8, 2]
    found = places(json.dumps(spec), tmp_path)
    assert sorted(found) == ["1: loss.target_shape", "1: optimizer.learning_rate"]


def test_data_from_python_is_not_blamed_on_the_spec(tmp_path):
    model = load(save(mlp(loss={"kind": "cross_entropy"}), tmp_path))
    data = classification()
    with pytest.raises(dslc.DslcError, match=r"^fit\(\): train\.x: 'x' holds nan"):
        model.fit({**data, "x": data["x"] * np.nan})
    with pytest.raises(dslc.DslcError, match=r"^fit\(\): test\.target: .* the value 7"):
        model.fit(data, test={**data, "target": np.full(29, 7)})
