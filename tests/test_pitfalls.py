"""Faults that users of similar tools report, each ruled out from the spec to the result."""

import csv
import re
import shutil
import sys

import numpy as np
import pytest

from dslc_runtime import run_folder
from tests.training.support import (
    BACKENDS,
    REFERENCE,
    TESTDATA,
    assert_same_bits,
    classification,
    command,
    generated,
    load,
    mlp,
    process,
    regression,
    save,
    weights_in,
)

each_backend = pytest.mark.parametrize("backend", BACKENDS)
CROSS_ENTROPY = {"kind": "cross_entropy"}


def table_spec(folder, rows, width=1, *, data=(), **keys):
    with (folder / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    inputs = [{"name": "x", "shape": ["batch", "features"]}]
    data = {"train": "table.csv", **dict(data)}
    return save(mlp(width, dtype="float32", inputs=inputs, data=data, **keys), folder)


def array_spec(folder, arrays, width, **keys):
    np.savez(folder / "train.npz", **arrays)
    return save(mlp(width, data={"train": "train.npz"}, **keys), folder)


def test_a_misspelt_key_is_refused_with_the_right_one(tmp_path):
    spec = save(mlp(optimizer={"kind": "sgd", "learning_rte": 0.1}, data=generated()), tmp_path)
    command("--check", spec).failed("learning_rte", "did you mean 'learning_rate'")


@pytest.mark.parametrize(
    ("keys", "word"),
    [
        ({"optimizer": {"kind": "adam", "momentum": 0.9}}, "momentum"),
        ({"training": {"steps": 5, "epochs": 5}}, "epochs"),
        ({"training": {"epochs": 5, "early_stopping": {"patience": 2}}}, "validation"),
        ({"data": generated(delimiter=";")}, "delimiter"),
        ({"data": generated(window={"length": 3})}, "window"),
    ],
)
def test_a_setting_with_no_effect_is_refused(tmp_path, keys, word):
    command("--check", save(mlp(**{"data": generated(), **keys}), tmp_path)).failed(word)


def test_labels_from_one_to_ten_do_not_fit_ten_outputs(tmp_path):
    arrays = {"x": np.zeros((10, 5)), "target": np.arange(1, 11)}
    spec = array_spec(tmp_path, arrays, 10, loss=CROSS_ENTROPY)
    refused = command("--run", spec, "--out", tmp_path / "run").failed("layer 'out'")
    assert re.search(r"(label|value|class) 10\b", refused.err)
    assert "step" not in refused.out


def test_three_classes_need_a_width_of_three(tmp_path):
    rows = [("a", "target"), (1, "cat"), (2, "dog"), (3, "eel")]
    refused = command("--check", table_spec(tmp_path, rows, 2, loss=CROSS_ENTROPY))
    assert re.search(r"needs a (width|size) of 3", refused.failed("layer 'out'").err)


@each_backend
def test_a_column_of_predictions_meets_its_targets_row_by_row(backend):
    data = regression(width=1)
    x, target = data["x"], data["target"].ravel()
    model = load(mlp(1), backend=backend)
    result = model.fit({"x": x, "target": target})
    expected = np.mean((model.predict(x).ravel() - target) ** 2)
    assert result.metrics["train"]["loss"] == pytest.approx(expected, rel=1e-9)


def test_a_table_sorted_by_class_gives_every_class_to_both_parts(tmp_path):
    """The feature gives the class away, and the report counts the validation rows by class."""
    sizes = {"a": 40, "b": 40, "c": 10}
    rows = [("x", "target"), *((name, name) for name, size in sizes.items() for _ in range(size))]
    keys = {"loss": CROSS_ENTROPY, "training": {"epochs": 20, "metrics": ["accuracy"]}}
    spec = table_spec(tmp_path, rows, 3, data={"validation": 0.2}, **keys)
    result = command("--run", spec, "--out", tmp_path / "run", "--json", *REFERENCE).json()
    assert result["metrics"]["validation"]["accuracy"] == 1
    report = (tmp_path / "run" / "report.html").read_text()
    assert re.findall(r'class="right"[^>]*>(\d+)', report) == ["8", "8", "2"]


@each_backend
def test_a_constant_column_and_huge_values_train(tmp_path, backend):
    steps = np.random.default_rng(0).uniform(-100, 100, 64)
    rows = [("same", "huge", "target"), *((7.7, 1e12 + step, 1e12 - 2 * step) for step in steps)]
    spec = table_spec(tmp_path, rows, training={"epochs": 20, "log_every": 1, "metrics": ["r2"]})
    result = load(spec, backend=backend).fit()
    assert np.isfinite(result.losses).all()
    assert result.metrics["train"]["r2"] > 0.98


def test_predictions_need_neither_the_target_nor_the_order_of_the_columns(tmp_path):
    run, table = tmp_path / "run", TESTDATA / "penguins.csv"
    quick = ("--set", "training.epochs=2", *REFERENCE)
    command("--run", TESTDATA / "penguins.json", "--out", run, *quick).succeeded()
    rows = [line.split(",") for line in table.read_text().splitlines()]
    (tmp_path / "new.csv").write_text("".join(",".join(row[:0:-1]) + "\n" for row in rows))
    first, second = (
        command("--predict", run, "--input", each, *REFERENCE).succeeded().out
        for each in (table, tmp_path / "new.csv")
    )
    assert first == second
    assert len(first.splitlines()) == len(rows)


@each_backend
def test_batch_norm_trains_with_a_last_batch_of_one_row(backend):
    model = load(mlp(between=[{"kind": "batch_norm"}]), backend=backend)
    result = model.fit(regression(rows=17))
    assert all(np.isfinite(values).all() for values in model.weights.values())
    assert result.metrics["train"]["loss"] < result.losses[0][1]


@each_backend
def test_ten_rows_in_batches_of_four_are_averaged_over_rows(backend):
    test = regression(rows=10, seed=1)
    test["target"][8:] += 10  # the short last batch would weigh too much
    model = load(mlp(batch=4, training={"steps": 2, "metrics": ["mae"]}), backend=backend)
    scores = model.fit(regression(rows=8), test=test).metrics["test"]
    errors = model.predict(test["x"]) - test["target"]
    assert scores == pytest.approx({"loss": np.mean(errors**2), "mae": np.abs(errors).mean()})


@each_backend
def test_resuming_in_the_middle_of_a_schedule_gives_the_same_bits(tmp_path, monkeypatch, backend):
    optimizer = {"kind": "adam", "schedule": {"kind": "cosine", "warmup_steps": 2}}
    training = {"steps": 12, "checkpoint_every": 5}
    spec = save(mlp(optimizer=optimizer, training=training, data=generated()), tmp_path)
    whole, broken, write = tmp_path / "whole", tmp_path / "broken", run_folder.write_atomically

    def copy_the_first_checkpoint(path, content):
        write(path, content)
        if path.name == run_folder.CHECKPOINT and not broken.exists():
            shutil.copytree(whole, broken)

    monkeypatch.setattr(run_folder, "write_atomically", copy_the_first_checkpoint)
    load(spec, backend=backend).fit(out=whole)
    checkpoints = [(run / run_folder.CHECKPOINT).read_bytes() for run in (whole, broken)]
    assert checkpoints[0] != checkpoints[1]
    load(spec, backend=backend).fit(out=broken, resume=True)
    assert_same_bits(weights_in(whole), weights_in(broken))


@each_backend
def test_a_standardised_target_is_predicted_and_scored_in_its_own_units(tmp_path, backend):
    x = np.linspace(-1, 1, 40)
    target = 5000 + 300 * x
    rows = [("a", "target"), *zip(x, target, strict=True)]
    spec = table_spec(tmp_path, rows, training={"epochs": 20, "metrics": ["mae"]})
    model = load(spec, backend=backend)
    scores = model.fit().metrics["train"]
    errors = model.predict(tmp_path / "table.csv").ravel() - target
    assert np.abs(errors).max() < 60
    assert scores["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-3)
    assert scores["loss"] == pytest.approx(np.mean(errors**2) / target.var(), rel=1e-3)


@each_backend
def test_the_best_weights_are_kept_when_the_epochs_run_out(backend):
    train = regression()
    contrary = {"x": train["x"], "target": -train["target"]}  # it worsens as training goes on
    model = load(mlp(training={"epochs": 6, "early_stopping": {"patience": 50}}), backend=backend)
    losses = [row["validation_loss"] for row in model.fit(train, contrary).history]
    assert len(losses) == 6
    assert min(losses) < losses[-1]
    kept = np.mean((model.predict(train["x"]) - contrary["target"]) ** 2)
    assert kept == pytest.approx(min(losses), rel=1e-9)


@each_backend
def test_a_prediction_depends_on_neither_its_batch_nor_the_run(tmp_path, backend):
    between = [{"kind": "batch_norm"}, {"kind": "dropout", "p": 0.5}]
    model, data = load(mlp(between=between, loss=CROSS_ENTROPY), backend=backend), classification()
    model.fit(data, out=tmp_path / "run")
    together, again = model.predict(data["x"]), load(tmp_path / "run", backend=backend)
    np.testing.assert_allclose(again.predict(data["x"][::-1])[::-1], together, rtol=1e-12)
    np.testing.assert_allclose(again.predict(data["x"][3:4]), together[3:4], rtol=1e-12)


def test_any_layer_names_become_distinct_names_in_generated_code(tmp_path):
    names = ["a-b", "a_b", "class", "层", "a b"]
    layers = [
        {"name": name, "kind": "linear", "out_features": 5, "activation": "tanh"} for name in names
    ]
    spec = save(mlp(layers=layers, training={"steps": 3}, data=generated(rows=8)), tmp_path)
    command("--emit", spec, "--out", tmp_path / "project").succeeded()
    train = tmp_path / "project" / "train.py"
    process(sys.executable, train, "--out", tmp_path / "emitted", "--threads", 1).succeeded()
    command("--run", spec, "--out", tmp_path / "run", *REFERENCE).succeeded()
    emitted, expected = weights_in(tmp_path / "emitted"), weights_in(tmp_path / "run")
    assert set(emitted) == {f"{name}.{part}" for name in names for part in ("weight", "bias")}
    for name, values in expected.items():
        np.testing.assert_allclose(emitted[name], values, atol=1e-9)


def test_a_table_of_one_column_is_one_column(tmp_path):
    rows = [("target",), *((f"{np.sin(day / 3):.4f}",) for day in range(60))]
    model = load(table_spec(tmp_path, rows, data={"window": {"length": 1}}))
    model.fit()
    assert model.weights["hidden.weight"].shape == (7, 1)
    assert model.predict(tmp_path / "table.csv").shape == (60, 1)


def test_decimal_commas_are_numbers_and_a_unit_is_refused_by_row_and_column(tmp_path):
    def rows(mark):
        return [("mass", "target"), *((f"{row}{mark}25", row % 3) for row in range(12))]

    points, commas = (load(table_spec(tmp_path, rows(mark))).fit().losses for mark in ".,")
    assert points == commas
    spec = table_spec(tmp_path, [*rows("."), ("12 kg", 1)])
    command("--check", spec).failed("line 14", "column 'mass'", "'12 kg'")
