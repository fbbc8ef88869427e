import functools
import json

import numpy as np
import pytest

import dslc
from tests.training.support import (
    ROOT,
    TESTDATA,
    assert_same_bits,
    classification,
    load,
    mlp,
    regression,
)


def test_fit_predict_save_and_load(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    training = {"epochs": 40, "metrics": ["r2"]}
    model = load(mlp(optimizer={"kind": "adam", "learning_rate": 0.02}, training=training))
    test = regression(50, seed=1)
    result = model.fit(train=regression(100), test=test)
    assert not list(tmp_path.iterdir())
    assert capsys.readouterr() == ("", "")

    error = np.sum((model.predict(test["x"]) - test["target"]) ** 2)
    r2 = 1 - error / np.sum((test["target"] - test["target"].mean(0)) ** 2)
    assert result.metrics["test"]["r2"] == pytest.approx(r2)
    assert r2 > 0.8

    model.save("run")
    load("run").save("copy")
    for folder in ("run", "copy"):
        assert_same_bits(load(folder).weights, model.weights)
        np.testing.assert_array_equal(load(folder).predict(test["x"]), model.predict(test["x"]))
    with pytest.raises(dslc.DslcError, match="already holds a run"):
        model.save("run")


def test_a_second_fit_goes_on_from_the_first():
    twice, once = (load(mlp(training={"steps": steps, "shuffle": False})) for steps in (8, 16))
    for model in (twice, twice, once):
        model.fit(train=regression())
    assert_same_bits(twice.weights, once.weights)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"backend": "refrence"}, "did you mean 'reference'"),
        ({"threads": 0}, "at least 1"),
        ({"overrides": "training.steps=3"}, "a list of texts"),
    ],
)
def test_bad_keywords(keywords, message):
    with pytest.raises(dslc.DslcError, match=message):
        load(mlp(), **keywords)


def test_weights_are_copies():
    model = load(mlp())
    model.fit(train=regression())
    model.weights["out.bias"][:] = 0
    assert model.weights["out.bias"].all()


def test_resume(tmp_path):
    whole = load(mlp(training={"steps": 9}))
    whole.fit(train=regression())
    load(mlp(training={"steps": 5})).fit(train=regression(), out=tmp_path)
    resumed = load(mlp(training={"steps": 9}))
    resumed.fit(train=regression(), out=tmp_path, resume=True)
    assert_same_bits(resumed.weights, whole.weights)


def test_a_data_frame():
    frame = pytest.importorskip("pandas").read_csv(TESTDATA / "penguins.csv")
    model = load(json.loads((TESTDATA / "penguins.json").read_text()))
    assert model.fit(train=frame).metrics["test"]["accuracy"] >= 0.95
    assert np.mean(model.classify(frame.drop(columns="species")) == frame["species"]) >= 0.95


def test_outputs_need_only_the_inputs_that_reach_them():
    spec = mlp(loss={"kind": "cross_entropy"}, outputs=["out", "hidden"])
    spec["inputs"].append({"name": "extra", "shape": ["batch", 2]})
    spec["layers"].append({"name": "aside", "kind": "linear", "input": "extra", "out_features": 1})
    spec["loss"] = [spec["loss"], {"kind": "mean", "prediction": "aside"}]
    model, data = load(spec), classification()
    model.fit(train={**data, "extra": np.ones((29, 2))})
    outputs = model.outputs({"x": data["x"]})
    assert {name: x.shape for name, x in outputs.items()} == {"out": (29, 3), "hidden": (29, 7)}
    np.testing.assert_array_equal(model.classify(data["x"]), outputs["out"].argmax(1))


def test_sizes_that_no_data_binds_come_from_the_input():
    inputs = [{"name": "x", "shape": ["batch", "time"]}]
    layers = [{"kind": "mean", "dim": 1}]
    model = load(mlp(inputs=inputs, layers=layers, loss=None, optimizer=None, training=None))
    for time in (3, 6):
        x = np.arange(2.0 * time).reshape(2, time)
        np.testing.assert_allclose(model.predict(x), x.mean(1))
    with pytest.raises(dslc.DslcError, match="needs `loss`"):
        model.fit()


def test_the_manuals_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dslc, "load", functools.partial(dslc.load, backend="reference"))
    page = (ROOT / "help/python.md").read_text()
    exec(page.split("```")[1].removeprefix("python"), {})
    assert (tmp_path / "run/report.html").exists()
