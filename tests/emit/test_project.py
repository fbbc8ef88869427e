"""Emitted projects, run by a Python that cannot import the compiler."""

import os
import shutil
import sys

import numpy as np
import pytest

from tests.cli.test_mpi import launcher, needs_mpi
from tests.training.support import (
    REFERENCE,
    TESTDATA,
    assert_same_bits,
    command,
    mlp,
    process,
    regression,
    save,
    weights_in,
)

ODD_NAME = '"""\n$run %s \\ 层'


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A spec, its data, and its project."""
    home = tmp_path_factory.mktemp("home")
    np.savez(home / "rows.npz", **regression(32))
    np.save(home / "x.npy", regression(11, seed=1)["x"])
    spec = mlp(training={"epochs": 3, "metrics": ["mae"]}, data={"train": "rows.npz"})
    spec["model"]["name"] = spec["layers"][0]["name"] = ODD_NAME
    spec["inputs"][0]["normalize"] = "standard"
    emitted = command("--emit", save(spec, home), "--out", home / "project").succeeded()
    assert emitted.out == f"emitted to {home / 'project'}\n"
    for package in ("dslc", "pydantic"):
        (home / "banned" / package).mkdir(parents=True)
        (home / "banned" / package / "__init__.py").write_text("raise ImportError('banned')")
    return home


@pytest.fixture
def script(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments, project=home / "project", launch=()):
        environment = os.environ | {"PYTHONPATH": str(home / "banned")}
        return process(*launch, sys.executable, project / name, *arguments, env=environment)

    return run


def test_it_trains_and_predicts_as_dslc_does(home, script, tmp_path):
    ours = command("--run", home / "spec.json", "--out", "ours", "--threads", 1).succeeded()
    assert script("train.py", "--out", "theirs", "--threads", 1).succeeded().out == ours.out
    assert_same_bits(weights_in(tmp_path / "theirs"), weights_in(tmp_path / "ours"))

    rows = ("--input", home / "x.npy", "--threads", 1)
    expected = command("--predict", "theirs", *rows).succeeded().out
    assert script("predict.py", "--run", "ours", *rows).succeeded().out == expected
    assert "resuming from step 12" in script("train.py", "--out", "ours", "--resume").err


def assert_trains_as_dslc_does(spec, rows, script, **where):
    np.savez("rows.npz", **regression(rows, seed=2))
    found = script("train.py", "--data-root", ".", "--json", "--threads", 1, **where).json()
    moved = ("--set", f"data.root={os.getcwd()}")
    expected = command("--run", spec, *REFERENCE, *moved, "--json").json()
    np.testing.assert_allclose(found["losses"], expected["losses"], 1e-9)
    assert found["metrics"]["train"] == pytest.approx(expected["metrics"]["train"])


@pytest.mark.parametrize("rows", [3, 33, 101])
def test_it_trains_on_any_number_of_rows(home, script, rows):
    assert_trains_as_dslc_does(home / "spec.json", rows, script)


@needs_mpi
@pytest.mark.parametrize(("ranks", "rows"), [(5, 35), pytest.param(3, 2, marks=pytest.mark.slow)])
def test_it_trains_on_any_number_of_ranks(home, script, ranks, rows):
    """A batch of 8 is cut unevenly, and the last has fewer rows than there are ranks."""
    assert_trains_as_dslc_does(home / "spec.json", rows, script, launch=launcher(ranks))


@needs_mpi
@pytest.mark.slow
@pytest.mark.parametrize("batch", [8, "all"])
def test_neither_the_rows_nor_the_ranks_at_emitting_limit_it(script, tmp_path, batch):
    np.savez("rows.npz", **regression(1))
    spec = save(mlp(batch=batch, data={"train": "rows.npz"}), tmp_path)
    command("--emit", spec, "--out", "gen", "--ranks", 2).succeeded()
    assert_trains_as_dslc_does(spec, 21, script, project=tmp_path / "gen", launch=launcher(3))


def test_rows_that_meet_may_be_any_number_too(script, tmp_path):
    np.savez("rows.npz", **regression(16))
    centred = {"kind": "formula", "formula": "hidden - sum(hidden[:4], 0)"}
    spec = save(mlp(between=[centred], data={"train": "rows.npz"}), tmp_path)
    command("--emit", spec, "--out", "gen").succeeded()
    assert_trains_as_dslc_does(spec, 17, script, project=tmp_path / "gen")


@needs_mpi
def test_one_rank_leaves_mpi_out(home, script, tmp_path):
    command("--emit", home / "spec.json", "--out", "gen", "--ranks", 1).succeeded()
    refused = script("train.py", project=tmp_path / "gen", launch=launcher(2))
    refused.failed("no program for step_on_ranks", "emit it again with --ranks")


def test_the_self_test_passes_until_a_weight_changes(home, script, tmp_path):
    assert script("selftest.py").succeeded().out == "OK predict_8\nOK step_8\n"
    changed = shutil.copytree(home / "project", tmp_path / "changed")
    command("--run", home / "spec.json", *REFERENCE, "--out", "run").succeeded()
    shutil.copy("run/weights.safetensors", changed)
    script("selftest.py", project=changed).failed("was recorded")


def test_from_a_run_folder_whose_data_is_gone(script, tmp_path):
    for name in ("penguins.json", "penguins.csv"):
        shutil.copy(TESTDATA / name, name)
    command("--run", "penguins.json", *REFERENCE, "--out", "run", "--set", "training.epochs=3")
    os.rename("penguins.csv", "new.csv")
    assert "will predict, but not train" in command("--emit", "run", "--out", "gen").succeeded().err
    rows = ("--input", "new.csv", "--json")
    found = script("predict.py", *rows, project=tmp_path / "gen").json()["predictions"]
    assert found == command("--predict", "run", *REFERENCE, *rows).json()["predictions"]
    assert "Gentoo" in found


def test_a_model_with_no_batch_axis_that_only_predicts(script, tmp_path):
    spec = mlp(inputs=[{"name": "x", "shape": [4, 5]}], loss=None, optimizer=None, training=None)
    spec["layers"] = [{"kind": "formula", "formula": "x - mean(x, 0)"}]
    command("--emit", save(spec, tmp_path), "--out", "gen").succeeded()
    np.save("x.npy", x := regression(4)["x"])
    found = script("predict.py", "--input", "x.npy", "--json", project=tmp_path / "gen").json()
    np.testing.assert_allclose(found["predictions"], x - x.mean(0))


def test_emitting_again_replaces_only_what_nobody_changed(tmp_path):
    def emit(rate):
        setting = f"optimizer.learning_rate={rate}"
        return command("--emit", TESTDATA / "tiny_mlp.json", "--out", tmp_path, "--set", setting)

    emit(0.125).succeeded()
    emit(0.375).succeeded()
    assert "learning_rate=0.375" in (tmp_path / "plan.py").read_text()
    (tmp_path / "kernels.py").write_text("# mine")
    emit(0.5).failed("would replace your own kernels.py")
    assert (tmp_path / "kernels.py").read_text() == "# mine"
    assert "learning_rate=0.375" in (tmp_path / "plan.py").read_text()
