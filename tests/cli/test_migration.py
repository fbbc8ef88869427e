"""A run of format 1 is of format 2 once it is written to, and is the same run."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

from dslc_runtime.run_folder import RunFolder
from dslc_runtime.training.checkpoints import Checkpoints
from tests.training.support import REFERENCE, TESTDATA, assert_same_bits, command, weights_in

RELEASE = TESTDATA / "release-1"
uses = runpy.run_path(str(RELEASE / "uses.py"))


@pytest.fixture(autouse=True)
def release(in_a_scratch_folder):
    shutil.copytree(RELEASE / "data", "data")


def copied(folder, name):
    return Path(shutil.copytree(RELEASE / folder, name))


def formats(run):
    folder = RunFolder(run)
    return folder.read_record()["format"], folder.read_checkpoint()[1]["format"]


def resume(run, name, *options):
    return command("--run", run, "--resume", *REFERENCE, *uses["data_root"](name), *options)


@pytest.mark.parametrize("name", uses["NEW_ROWS"])
def test_a_finished_run_keeps_its_weights_history_and_preprocessing(name):
    run = copied(f"finished/{name}", "run")
    before = uses["predictions"](run, name, "reference")
    assert formats(run) == (1, 1)  # since reading writes nothing
    for _ in range(2):  # the second time, from format 2
        resume(run, name).succeeded()
        assert formats(run) == (2, 2)
        assert uses["predictions"](run, name, "reference") == before
    old = RELEASE / "finished" / name
    assert_same_bits(weights_in(run), weights_in(old))
    assert (run / "history.csv").read_text() == (old / "history.csv").read_text()


@pytest.mark.parametrize("name", ["forecast", "blocks", "phases"])
def test_a_stopped_run_may_be_killed_again_between_the_formats(name, monkeypatch):
    whole, cut = (copied(f"stopped/{name}", each) for each in ("whole", "cut"))
    every_step = ("--set", "training.checkpoint_every=1")
    resume(whole, name, *every_step).succeeded()
    write = Checkpoints.write

    def write_and_die(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "write", write_and_die)
        resume(cut, name, *every_step).failed(status=130)
    assert formats(cut) == (1, 2)
    resume(cut, name, *every_step).succeeded()
    assert_same_bits(weights_in(cut), weights_in(whole))
    assert (cut / "history.csv").read_text() == (whole / "history.csv").read_text()
    assert json.loads((cut / "run.json").read_text())["format"] == 2
