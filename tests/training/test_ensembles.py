"""An ensemble is its members, each trained and run on its own."""

from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

from dslc.ir import Graph, ops
from dslc.ir.batching import batched
from dslc.ir.interpreter import evaluate
from dslc_runtime.data import Settings
from dslc_runtime.data import load as load_data
from dslc_runtime.data.request import FOLD
from dslc_runtime.errors import DslcError
from tests.layers.cases import CASES
from tests.layers.parity import assert_same, graph_of, state_of
from tests.training.support import classification, load, mlp, regression

OPTIMIZER = {"kind": "adamw", "learning_rate": 0.05, "clip_grad_norm": 0.5, "ema_decay": 0.6}
NORM = [{"name": "norm", "kind": "batch_norm"}]


def ensemble(members, folds=None, **keys):
    spec = mlp(**keys)
    spec["model"]["ensemble"] = {"members": members, **({"folds": folds} if folds else {})}
    return spec


def member(spec, weights, number, tmp_path, **keywords):
    file = tmp_path / f"member{number}.safetensors"
    save_file({name: np.array(values[number]) for name, values in weights.items()}, file)
    return load(spec, weights=file, **keywords)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_layer_and_its_gradient_is_batched(case):
    model = case.model("float64")
    state = state_of(case, model, "float64")
    graph = graph_of(model, state)
    varied = [name for name in graph.inputs if state[name].dtype.kind == "f"][::2]
    copies = [state, state | {name: 0.7 * state[name] for name in varied}]
    stacks = {name: ops.constant(np.stack([each[name] for each in copies])) for name in varied}
    found = evaluate(Graph(batched(graph, stacks, 2)), state)
    for number, each in enumerate(copies):
        expected = evaluate(graph, each)
        shared = evaluate(graph, state)
        assert_same(shared | {name: x[number] for name, x in found.items()}, expected, 1e-10)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_members_train_as_they_would_alone(backend, tmp_path):
    keys, rows = {"optimizer": OPTIMIZER, "between": NORM}, regression()
    whole = load(ensemble(3, **keys), backend=backend)
    alone = [member(mlp(**keys), whole.weights, number, tmp_path) for number in range(3)]
    for model in (whole, *alone):
        model.fit(rows)
    for name, values in whole.weights.items():
        np.testing.assert_allclose(values, [each.weights[name] for each in alone], atol=1e-6)
    mean = np.mean([each.predict(rows["x"]) for each in alone], 0)
    np.testing.assert_allclose(whole.predict(rows["x"]), mean, atol=1e-6)


def test_each_row_is_validated_by_the_members_that_never_saw_it(tmp_path):
    rows, whole = regression(), load(ensemble(6, folds=3))
    start = whole.weights
    request = whole._source.request
    request = replace(request, settings=Settings(train=rows))
    folds = load_data(request).splits["train"].stored(FOLD)
    assert sorted(np.bincount(folds)) == [9, 10, 10]
    result, held_out = whole.fit(rows), np.zeros_like(rows["target"])
    for number in range(6):
        alone = member(mlp(loss={"kind": "mse", "mask": "kept"}), start, number, tmp_path)
        kept = folds != number % 3
        alone.fit({**rows, "kept": kept})
        np.testing.assert_allclose(alone.weights["out.weight"], whole.weights["out.weight"][number])
        held_out[~kept] += alone.predict(rows["x"][~kept]) / 2
    expected = np.square(held_out - rows["target"]).mean()
    assert result.metrics["validation"]["loss"] == pytest.approx(expected)


def test_members_draw_their_own_weights_and_dropout():
    between = [{"kind": "dropout", "p": 0.5}]
    spec = ensemble(2, between=between)
    first, second = load(spec).weights["hidden.weight"]
    assert not np.allclose(first, second) and np.abs(first).max() < 5**-0.5
    for layer in (spec["layers"][0], spec["layers"][-1]):
        layer["init"] = "ones"
    model = load(spec)
    model.fit(regression())
    assert not np.allclose(*model.weights["out.weight"])


def test_the_average_of_weights_and_their_sparsity_follow_their_definitions():
    rows = regression(8)
    optimizer = {"kind": "sgd", "learning_rate": 0.1, "l1_decay": 0.2}
    plain = load(mlp(optimizer={**optimizer, "l1_decay": 0.0}, training={"steps": 1}))
    plain.fit(rows)
    moved, average = plain.weights["out.weight"], 0
    for steps in range(1, 7):
        model = load(mlp(optimizer=optimizer, training={"steps": steps}))
        model.fit(rows)
        weight = model.weights["out.weight"]
        if steps == 1:
            np.testing.assert_allclose(weight, np.sign(moved) * np.maximum(abs(moved) - 0.02, 0))
        average += (weight - average) * max(0.45, 3 / (steps + 2))
    model = load(mlp(optimizer={**optimizer, "ema_decay": 0.55}, training={"steps": 6}))
    model.fit(rows)
    np.testing.assert_allclose(model.weights["out.weight"], average, atol=1e-12)


def test_the_temperature_has_the_least_loss_on_the_validation_rows():
    spec = mlp(loss={"kind": "cross_entropy"}, training={"epochs": 60})
    spec["layers"].append({"name": "calibrated", "kind": "temperature"})
    model, held_out = load(spec), classification(500, seed=1)
    held_out["target"][::4] = 0
    model.fit(classification(), held_out)
    logits = model.predict(held_out["x"])

    def loss(factor):
        right = logits[np.arange(500), held_out["target"]]
        return (np.log(np.exp(factor * logits).sum(1)) - factor * right).mean()

    assert model.weights["calibrated.log_temperature"] > 0.3
    assert loss(1) < min(loss(0.95), loss(1.05))


def test_bins_lie_at_the_training_rows_quantiles():
    layers = [{"name": "code", "kind": "piecewise_linear", "bins": 6}, mlp()["layers"][-1]]
    model, rows = load(mlp(layers=layers, outputs=["out", "code"])), regression(101)
    rows["x"] = np.stack(
        [np.arange(101.0) ** 2, np.arange(101) % 2, np.arange(101) % 3, *np.ones((2, 101))], 1
    )
    model.fit(rows)
    new = np.array([[1250, 1, 1.5, 1, 1], [-5, 0, 9, 0, 0]])
    expected = [[1, (1250 - 625) / (2500 - 625), 0, 0, 1, 0.5], [0, 0, 0, 0, 1, 1]]
    np.testing.assert_allclose(model.outputs(new)["code"], expected)


TEMPERATURE = [*mlp()["layers"], {"kind": "temperature"}]


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        (ensemble(5, folds=3), "multiple of the 3 folds"),
        (ensemble(40, folds=40), "at least 40 training rows"),
        (ensemble(2, optimizer={"kind": "lbfgs"}), "lbfgs"),
        (mlp(between=[{"kind": "piecewise_linear", "bins": 4}]), "before any weights"),
        (mlp(layers=TEMPERATURE), "only the logits"),
        (mlp(3, layers=TEMPERATURE, loss={"kind": "bce_with_logits"}), "data.validation"),
    ],
)
def test_refusals(spec, said):
    rows = regression()
    with pytest.raises(DslcError, match=said):
        load(spec).fit({**rows, "target": (rows["target"] > 0).astype(float)})
