"""Predictions mean the same, whatever the spec puts first in `outputs`."""

import io

import numpy as np
import pytest

from dslc import DslcError
from tests.training.support import REFERENCE, classification, command, load, mlp, regression


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


def printed(model, x, tmp_path, *options):
    np.save(tmp_path / "x.npy", x)
    arguments = "--predict", model, "--input", tmp_path / "x.npy", *REFERENCE, *options
    return np.loadtxt(io.StringIO(command(*arguments).succeeded().out), delimiter=",", skiprows=1)


@pytest.mark.parametrize(
    ("loss", "width", "last"),
    [
        ("cross_entropy", 3, {"kind": "softmax"}),
        ("cross_entropy", 3, {"kind": "formula", "formula": "softmax(out, dim=1)"}),
        ("bce_with_logits", 1, {"kind": "sigmoid"}),
        ("bce_with_logits", 1, {"kind": "formula", "formula": "sigmoid(out)[:, 0]"}),
    ],
)
def test_probabilities_are_not_squashed_again(tmp_path, loss, width, last):
    spec = mlp(width, loss={"kind": loss, "prediction": "out"}, outputs=["chance", "out"])
    spec["layers"].append({"name": "chance", **last})
    data, model = classification(classes=max(width, 2)), load(spec)
    model.fit(train=data, out=tmp_path / "run")
    logits = model.outputs(data["x"])["out"]
    expected = softmax(logits if width > 1 else np.hstack([0 * logits, logits]))
    assert len(set(expected.argmax(1))) > 1

    np.testing.assert_array_equal(model.classify(data["x"]), expected.argmax(1))
    table = printed(tmp_path / "run", data["x"], tmp_path)
    np.testing.assert_allclose(table, np.column_stack([expected.argmax(1), expected]))


@pytest.mark.parametrize("classes", [True, False])
def test_a_hidden_layer_is_written_as_it_is(tmp_path, classes):
    data = classification() if classes else regression()
    keys = (
        {"loss": {"kind": "cross_entropy"}}
        if classes
        else {"data": {"target_transform": "standard"}}
    )
    model = load(mlp(**keys))
    model.fit(train=data, out=tmp_path / "run")
    hidden = np.tanh(data["x"] @ model.weights["hidden.weight"].T + model.weights["hidden.bias"])

    override = 'outputs=["hidden"]'
    table = printed(tmp_path / "run", data["x"], tmp_path, "--set", override)
    np.testing.assert_allclose(table, hidden)
    embedder = load(tmp_path / "run", overrides=[override])
    np.testing.assert_allclose(embedder.predict(data["x"]), hidden)
    with pytest.raises(DslcError, match="not about classes"):
        embedder.classify(data["x"])


def test_metrics_score_the_first_output_and_not_the_trained_layer():
    loss = {"kind": "cross_entropy", "prediction": "out"}
    spec = mlp(loss=loss, training={"steps": 20, "metrics": ["accuracy"]})
    spec["layers"].append({"kind": "formula", "formula": "-out"})
    data, model = classification(), load(spec)
    accuracy = model.fit(train=data).metrics["train"]["accuracy"]
    assert accuracy == np.mean(model.predict(data["x"]).argmax(1) == data["target"])


def test_a_softmax_before_cross_entropy_draws_a_warning(caplog):
    spec = mlp(loss={"kind": "cross_entropy"}, training={"steps": 1})
    spec["layers"][-1]["activation"] = "softmax"
    load(spec).fit(train=classification())
    assert "'out' already gives probabilities" in caplog.text
