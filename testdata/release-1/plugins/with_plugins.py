"""Uses the layers and passes beside it. Takes a backend, and prints what it found as JSON."""

import json
import sys
from contextlib import redirect_stdout, suppress
from io import StringIO
from pathlib import Path

import numpy as np

import dslc
from dslc.cli import main

BACKEND = sys.argv[1]
SPEC = {
    "schema_version": 1,
    "model": {"name": "plugged", "batch": 4, "dims": {"gates": 2}},
    "inputs": [{"name": "x", "shape": ["batch", "length", 3]}],
    "layers": [
        {"name": "leak", "kind": "prelu", "slope": 0.5},
        {"kind": "positions"},
        {"name": "last", "kind": "smooth"},
        {"name": "rows", "kind": "row_by_row"},
        {"name": "gate", "kind": "gate", "inputs": ["rows", "last"], "hidden": "gates", "p": 0.25},
        {"name": "centre", "kind": "centre", "activation": "tanh"},
        {"name": "y", "kind": "linear", "out_features": 1},
        {"name": "spread", "kind": "spread", "input": "rows"},
    ],
    "outputs": ["y"],
    "loss": [{"kind": "mse"}, {"kind": "mean", "prediction": "spread"}],
    "optimizer": {"kind": "sgd", "learning_rate": 0.1},
    "training": {"epochs": 2, "log_every": 1},
}


def command(*arguments):
    with redirect_stdout(StringIO()) as printed, suppress(SystemExit):
        main(arguments)
    return printed.getvalue()


def network(*layers, shape=("batch", 3)):
    model, inputs = {"name": "small", "batch": 4}, [{"name": "x", "shape": list(shape)}]
    return {"schema_version": 1, "model": model, "inputs": inputs, "layers": list(layers)}


def refusal(spec, x):
    try:
        dslc.load(spec, backend=BACKEND).predict(x)
    except dslc.DslcError as error:
        return str(error)
    return ""


def waves(*shape):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32) * 1.7).reshape(shape)


found = {}
x = waves(11, 6, 3)
model = dslc.load(SPEC, backend=BACKEND)
result = model.fit(train={"x": x, "target": x[:, -1, :1]})
found["losses"], found["metrics"], found["weights"] = result.losses, result.metrics, model.weights
found["predictions"] = [model.predict(x[:rows]) for rows in (1, 4, 11)]
model.save("plugged")
found["longer"] = dslc.load("plugged", dims={"length": 9}, backend=BACKEND).predict(waves(4, 9, 3))

any_length = network({"kind": "positions"}, {"kind": "smooth"}, shape=("batch", "length", 3))
model = dslc.load(any_length, backend=BACKEND)
found["lengths"] = [model.predict(waves(2, length, 3)) for length in (1, 4, 7)]
message = refusal(any_length, waves(2, 13, 3))
assert "layers[0].longest" in message and "takes 12 steps at most, not 13" in message
assert "needs [batch, time, width]" in refusal(network({"kind": "positions"}), waves(4, 3))
assert "did you mean 'slope'?" in refusal(network({"kind": "prelu", "slop": 1}), waves(4, 3))
assert '"row_by_row"' in command("--schema")

Path("prelu.json").write_text(json.dumps(network({"kind": "prelu"})))
command("--export", "prelu.json", "--out", "prelu.onnx")
found["exported"] = dslc.load("prelu.onnx", backend=BACKEND).predict(waves(5, 3))
command("--export", "plugged", "--out", "plugged.onnx")
found["exported run"] = dslc.load("plugged.onnx", backend=BACKEND).predict(x[:4])
assert command("--emit", "prelu.json", "--out", "project").startswith("emitted to")

# The interpreter runs no passes, so these are compiled.
for name, formula in {"cancel": "exp(log(x))", "unroll": "erf(x)"}.items():
    spec = network({"kind": "formula", "formula": formula})
    found[name] = dslc.load(spec).predict(waves(4, 3))
    Path("pass.json").write_text(json.dumps(spec))
    after = command("--dump-ir", "pass.json", "--after", name)
    assert formula[:3] in command("--dump-ir", "pass.json") and after and formula[:3] not in after

print(json.dumps(found, default=np.ndarray.tolist))
