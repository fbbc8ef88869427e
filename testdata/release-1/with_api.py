"""Uses all of the Python API. Takes a backend, and prints what it found as JSON."""

import json
import logging
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import onnx
import pandas as pd

import dslc
import dslc.onnx_backend

BACKEND = sys.argv[1]
SPEC = {
    "schema_version": 1,
    "description": "Blocks, shared and frozen layers, formulas and two outputs.",
    "model": {"name": "product", "batch": 8, "dtype": "float64", "dims": {"width": 4}},
    "inputs": [{"name": "x", "shape": ["batch", 3]}],
    "blocks": {
        "unit": {
            "inputs": ["h"],
            "layers": [
                {"name": "fc", "kind": "linear", "out_features": "width", "activation": "gelu"},
                {"kind": "add", "inputs": ["h", "fc"]},
            ],
        }
    },
    "layers": [
        {"name": "first one", "kind": "linear", "out_features": "width", "init": "xavier_uniform"},
        {"name": "body", "kind": "block", "block": "unit", "repeat": 2},
        {"name": "frozen", "kind": "linear", "out_features": "width", "trainable": False},
        {"name": "once", "kind": "linear", "out_features": "width", "activation": "tanh"},
        {"name": "again", "kind": "linear", "out_features": "width", "share": "once"},
        {"kind": "linear", "out_features": 1},
        {
            "name": "y",
            "kind": "formula",
            "formula": 'gain * ref("5") + mean(ref("first one")[:, ::2], 1)[:, None] / width',
            "parameters": {"gain": {"init": 0.5}},
        },
        {"name": "slope", "kind": "formula", "formula": "where(x > 0, d(y, x), 0) ** 2 * pi"},
    ],
    "outputs": ["y", "slope"],
    "loss": [{"kind": "mse"}, {"kind": "mean", "prediction": "slope", "weight": 0.1}],
    "optimizer": {"kind": "adam", "learning_rate": 0.01},
    "training": {"epochs": 2, "metrics": ["r2"]},
}


def load(model, **keywords):
    return dslc.load(model, backend=BACKEND, threads=1, device=None, **keywords)


def fields(result):
    assert isinstance(result, dslc.Result) and {"data", "compile", "train"} <= set(result.seconds)
    names = "name steps losses final_loss metrics parameters best_epoch history predictions"
    return {name: getattr(result, name) for name in names.split()}


def is_refused(call):
    try:
        call()
    except dslc.DslcError:
        return True
    return False


found = {}
x = np.sin(np.arange(90) * 1.7).reshape(30, 3)
rows = {"x": x, "target": x[:, 0] * x[:, 1]}

model = load(SPEC)
assert isinstance(model, dslc.Model) and isinstance(dslc.__version__, str)
found["initial weights"] = model.weights
result = model.fit(train=rows, validation=0.2, test=0.2)
assert result.out is None
found["fit"], found["weights"] = fields(result), model.weights
model.weights["once.weight"][:] = 0  # a copy
found["predict"], found["outputs"] = model.predict(x[:9]), model.outputs({"x": x[:2]})
found["fit again"] = fields(model.fit(rows, rows, rows))
model.save(Path("saved"))
np.save("x.npy", x[:3])
found["saved"] = load("saved").predict("x.npy")
found["weights="] = load(SPEC, weights="saved/weights.safetensors").predict({"x": Path("x.npy")})
headless = {"file": "saved/weights.safetensors", "skip": ["body"]}
found["skip"] = load({**SPEC, "model": {**SPEC["model"], "weights": headless}}).predict(x[:3])
load(SPEC).save("untrained")
found["untrained"] = load("untrained").predict(x[:3])

np.savez("rows.npz", **rows)
Path("spec.json").write_text(json.dumps(SPEC))
with redirect_stdout(StringIO()) as printed:
    result = load("spec.json").fit("rows.npz", out="kept", verbose=True)
found["verbose"] = printed.getvalue()
assert result.out == Path("kept")
longer = load(Path("spec.json"), overrides=["training.epochs=3"])
found["resume"] = fields(longer.fit("rows.npz", out="kept", resume=True))

frame = pd.read_csv("data/new_plants.csv")
classifier = load("finished/classifier")
found["classify"], found["logits"] = classifier.classify(frame), classifier.predict(frame)
found["classify a file"] = classifier.classify("data/new_plants.csv")
found["own data"] = fields(load("specs/classifier.json").fit())
found["frame"] = fields(classifier.fit(pd.read_csv("data/plants.csv")[:40], 0.2, 0.2))
found["units"] = load("finished/regression").predict(pd.read_csv("data/new_rents.csv"))
found["generate"] = load("finished/text").generate([1, 2, 3], 6)
drawn = [load("finished/text").generate([1], 4, temperature=0.8, seed=3) for _ in range(2)]
assert drawn[0] == drawn[1] and len(drawn[0]) == 4
found["version 0"] = fields(load("specs/version_0.json").fit())

exported = load("exported/blocks.onnx", dims={"batch": 2})
found["onnx"], found["onnx weights"] = exported.predict(x[:5]), sorted(exported.weights)
prepared = dslc.onnx_backend.prepare(onnx.load("exported/blocks.onnx"), backend=BACKEND, threads=1)
found["onnx backend"] = list(prepared.run([x[:5].astype(np.float32)]))

assert is_refused(lambda: load({**SPEC, "layers": [{"kind": "linaer"}]}))
assert is_refused(lambda: model.predict(np.zeros((2, 7))))
assert is_refused(lambda: model.save("saved"))
assert is_refused(lambda: exported.fit(rows))

logging.getLogger("dslc").addHandler(logging.StreamHandler(warnings := StringIO()))
unused = {"name": "unused", "kind": "relu"}
load({**SPEC, "layers": [*SPEC["layers"], unused]}).predict(x[:1])
assert "unused" in warnings.getvalue()

print(json.dumps(found, default=np.ndarray.tolist))
