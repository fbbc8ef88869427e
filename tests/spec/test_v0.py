"""Version 0 against what Frame printed. Training is plain SGD on the interpreter."""

import json

import numpy as np
import pytest

from dslc.autodiff import gradients
from dslc.ir import Graph, ops
from dslc.nn.network import Mode
from dslc.spec import Model, load_spec
from tests.spec.helpers import TESTDATA, refusal

TINY = TESTDATA / "tiny_mlp.json"


@pytest.mark.parametrize("path", sorted(TESTDATA.glob("frame-v0/*.json")), ids=lambda p: p.stem)
def test_the_lowered_model_trains_to_frames_predictions(path):
    spec = load_spec(path)
    model = Model(spec)
    x, target = (ops.constant(source.values, "float32") for source in spec.data.train.values())
    (y,) = model.forward({model.inputs[0].name: x}, Mode()).outputs.values()
    weights = Graph({"y": y}).inputs
    grads = gradients(ops.mean((y - target) ** 2), list(weights.values()))
    rate = spec.optimizers[0].learning_rate
    step = Graph({n: w - rate * g for (n, w), g in zip(weights.items(), grads, strict=True)})
    state = model.initial_values(seed=0)
    for _ in range(spec.training.steps):
        state = ops.evaluate(step, state)

    printed = path.with_suffix(".out").read_text().rpartition("=")[2].split()
    found = ops.evaluate(Graph({"y": y}), state)["y"].ravel()
    np.testing.assert_allclose(found, np.array(printed, float), rtol=1e-3, atol=1e-5)


def test_unknown_keys_get_a_warning_and_change_nothing(tmp_path, caplog):
    spec = json.loads(TINY.read_text())
    spec["optimizer"]["learning_rte"] = 3
    spec["data"]["note"] = "text"
    spec["data"]["x"]["rows"] = 5
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    assert load_spec(tmp_path / "spec.json").filled_in({}) == load_spec(TINY).filled_in({})
    assert len(caplog.messages) == 3
    assert "spec.json:1: optimizer.learning_rte: unknown key; did you mean" in caplog.text


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("model.dtype=float64", "model.dtype: expected 'float32'"),
        ("model.batch=7", "inputs[0].shape: must be [7, 4], not [8, 4]"),
        ("layers.1.weight_shape=[7, 1]", "layers[1].weight_shape: must be [8, 1], not [7, 1]"),
        ("layers.0.bias_shape=[1, 8]", "layers[0].bias_shape: must be [8, 8], not [1, 8]"),
        ("layers.0.activation=tanh", "expected 'relu' or 'none'"),
        ("layers.0.input=fc2", "there is no input or earlier layer 'fc2'"),
        ("layers.1.name=fc1", "'fc1' already names"),
        ("loss.prediction=x", "loss.prediction: there is no layer 'x'"),
        ("loss.target_shape=[8, 2]", "loss.target_shape: must be [8, 1]"),
        ("optimizer.learning_rate=0", "must be above 0"),
        ("training.seed=4294967296", "must be below 4294967296"),
        ("data.x=null", "data.x: the input needs a source"),
        ('data.x={"kind": "inline", "values": [1]}', "needs 32 values, not 1"),
        ("data.target.range=[1, -1]", "data.target.range: must be [low, high]"),
        ("layers.1.weight_shape=[8, 2000000000]", "exceed 16,777,216 values"),
    ],
)
def test_refusals(override, expected):
    assert expected in refusal(TINY, override)
