"""Saving costs no copy of the state, and no more for a long history than for a short one."""

import tracemalloc

import numpy as np
import pytest

from dslc import DslcError
from dslc_runtime import run_folder
from dslc_runtime.run_folder import RunFolder
from dslc_runtime.training.checkpoints import Checkpoints
from dslc_runtime.training.progress import Progress
from tests.training.support import assert_same_bits, load, mlp, regression, weights_in

IDENTITY = {"spec": {}, "data": None}
STATE = {"w": np.arange(3.0)}


def at(step):
    history = [{"step": n + 1, "loss": 1 / (n + 1)} for n in range(step)]
    return Progress(step, 0.5, [(n, 0.5) for n in range(step)], history, learning_rate=0.1)


@pytest.fixture
def folder(tmp_path):
    return RunFolder(tmp_path)


def written(folder, *steps):
    checkpoints = Checkpoints(folder)
    for step in steps:
        checkpoints.write(STATE, at(step), IDENTITY)
    return checkpoints


def test_each_writes_only_what_is_new(folder):
    checkpoints, sizes = Checkpoints(folder), []
    for step in range(100, 1000, 100):
        checkpoints.write(STATE, at(step), IDENTITY)
        sizes.append((folder.path / run_folder.CHECKPOINT).stat().st_size)
    assert max(sizes) - min(sizes) < 16
    assert (folder.path / run_folder.JOURNAL).read_text().count('"step"') == 900
    assert Checkpoints(folder).read()[1] == at(900)


def test_what_a_crash_left_in_the_journal_is_dropped(folder):
    written(folder, 2, 4)
    with (folder.path / run_folder.JOURNAL).open("a") as journal:
        journal.write('{"history": [{"st')
    resumed = Checkpoints(folder)
    assert resumed.read()[1] == at(4)
    resumed.write(STATE, at(7), IDENTITY)
    assert Checkpoints(folder).read()[1] == at(7)


def test_the_last_one_stands_alone(folder):
    written(folder, 2, 4).write_last(STATE, at(5), IDENTITY)
    assert not folder.has(run_folder.JOURNAL)
    resumed = Checkpoints(folder)
    assert resumed.read()[1] == at(5)
    resumed.write(STATE, at(7), IDENTITY)
    assert Checkpoints(folder).read()[1] == at(7)


@pytest.mark.parametrize("damage", ["lost", "a line short", "a byte short", "overwritten"])
def test_a_damaged_journal_is_refused_by_name(folder, damage):
    written(folder, 2, 4)
    journal = folder.path / run_folder.JOURNAL
    whole = journal.read_text()
    journal.unlink()
    left = {
        "a line short": whole.splitlines(keepends=True)[0],
        "a byte short": whole[:-1],
        "overwritten": "7" * len(whole),
    }
    if damage in left:
        journal.write_text(left[damage])
    with pytest.raises(DslcError, match=f"{run_folder.JOURNAL} is damaged"):
        Checkpoints(folder).read()


STOPPING = {"epochs": 4, "early_stopping": {"patience": 9}}
WIDE = [{"kind": "linear", "out_features": width} for width in (*[250] * 9, 3)]


@pytest.mark.parametrize("kind", ["adam", "lbfgs"])
def test_a_model_saves_without_a_copy_of_its_state(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("dslc.driver.job.Job._picture", lambda _: None)
    model = load(mlp(layers=WIDE, optimizer={"kind": kind}, training=STOPPING))
    model.fit(regression(8), regression(8, seed=1), out=tmp_path / "first")
    one_copy = sum(x.nbytes for x in model.weights.values())
    tracemalloc.start()
    model.save(tmp_path / "second")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < one_copy / 4


def test_a_model_that_went_back_to_its_best_epoch_saves_its_last_too(tmp_path):
    model = load(mlp(optimizer={"kind": "adam", "learning_rate": 0.5}, training=STOPPING))
    rows = regression(8)
    result = model.fit(rows, rows | {"target": -rows["target"]}, out=tmp_path / "during")
    assert result.best_epoch < 4
    model.save(tmp_path / "after")
    for name in (run_folder.CHECKPOINT, run_folder.WEIGHTS):
        assert (tmp_path / "after" / name).read_bytes() == (tmp_path / "during" / name).read_bytes()
    assert_same_bits(weights_in(tmp_path / "after"), model.weights)
