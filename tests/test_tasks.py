"""The everyday tasks of testdata/tasks, each against a simple baseline on rows it did not see."""

import json
import shutil
import sys

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from tests.training.support import BACKENDS, COMMAND, TESTDATA, command, load, process, save

TASKS = TESTDATA / "tasks"
each_backend = pytest.mark.parametrize("backend", BACKENDS)


def trained(name, backend, *overrides):
    model = load(TASKS / f"{name}.json", backend=backend, overrides=overrides)
    return model, model.fit().metrics["test"]


@each_backend
@pytest.mark.parametrize("written_by_init", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_penguins_are_named_from_a_moved_run_with_the_data_gone(tmp_path, written_by_init, backend):
    home, options = tmp_path / "home", ("--backend", backend, "--threads", 1)
    home.mkdir()
    table, spec = shutil.copy(TESTDATA / "penguins.csv", home), home / "penguins.json"
    if written_by_init:
        command("--init", table, "--target", "species", "--out", spec).succeeded()
    else:
        shutil.copy(TESTDATA / "penguins.json", spec)
    result = command("--run", spec, "--out", home / "run", "--json", *options).json()
    assert result["metrics"]["validation" if written_by_init else "test"]["accuracy"] >= 0.95

    moved = shutil.move(home / "run", tmp_path / "moved")
    shutil.rmtree(home)
    new = TESTDATA / "new_penguins.csv"
    lines = process(*COMMAND, "--predict", moved, "--input", new, *options).succeeded().out
    names = [line.split(",")[0] for line in lines.splitlines()]
    assert names == ["prediction", "Adelie", "Gentoo", "Chinstrap"]


@each_backend
def test_regression_beats_the_mean(backend):
    assert trained("regression", backend)[1]["r2"] > 0.8


@each_backend
def test_a_rare_class_is_found(backend):
    scores = trained("rare_class", backend)[1]
    assert scores["roc_auc"] > 0.9  # a guess gets 0.5
    assert scores["f1"] > 0.3  # calling every payment a fraud gets 0.05


@each_backend
def test_the_forecast_beats_repeating_last_week(backend):
    table = TASKS / "data" / "sales.csv"
    sold = np.loadtxt(table, delimiter=",", skiprows=1, usecols=2).reshape(3, -1)
    model, scores = trained("forecast", backend)
    weeks = np.lib.stride_tricks.sliding_window_view(sold, 7, axis=1)  # by first day
    tested = weeks[:, -54:]  # those within the last 60 days
    assert scores["mae"] < 0.95 * np.abs(tested - weeks[:, -61:-7]).mean()

    forecasts = model.predict(table).reshape(3, -1, 7)  # the last 7 reach beyond the table
    assert forecasts.shape[1] == sold.shape[1] - 28 + 1
    assert np.abs(forecasts[:, -61:-7] - tested).mean() == pytest.approx(scores["mae"], rel=1e-4)


@each_backend
def test_the_recommender_beats_the_mean_and_gives_it_to_a_new_user(tmp_path, backend):
    model, scores = trained("recommender", backend)
    assert scores["r2"] > 0.75
    (tmp_path / "new.csv").write_text("film,user\nf1,somebody new\n")
    assert model.predict(tmp_path / "new.csv") == pytest.approx([3], abs=0.1)


@each_backend
def test_fine_tuning_learns_faster_than_starting_afresh(tmp_path, backend):
    model, scores = trained("fine_tune", backend)
    assert scores["accuracy"] >= 0.9
    assert model.classify(TASKS / "data" / "signs" / "rake" / "01.png").tolist() == ["rake"]
    pretrained = load_file(TASKS / "data" / "resnet.safetensors")
    assert np.array_equal(model.weights["stem.weight"], pretrained["stem.weight"])

    spec = json.loads((TASKS / "fine_tune.json").read_text())
    del spec["model"]["weights"], spec["layers"][0]["trainable"]
    spec["data"]["root"] = str(TASKS)
    afresh = load(save(spec, tmp_path)).fit().metrics["test"]
    assert scores["loss"] < afresh["loss"] / 2


def test_the_script_makes_the_data(tmp_path):
    process(sys.executable, TASKS / "make_data.py", tmp_path).succeeded()
    made = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(made) == 4 + 60
    for path in made:
        kept = TASKS / "data" / path.relative_to(tmp_path)
        if path.suffix == ".csv":
            assert path.read_text() == kept.read_text()
        else:
            with Image.open(path) as new, Image.open(kept) as old:
                assert new.tobytes() == old.tobytes()
