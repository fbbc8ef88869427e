"""When the world misbehaves, nothing is lost, and the message says what to do."""

import os
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from dslc_runtime.run_folder import RunFolder
from tests.training.support import COMMAND, REFERENCE, command, generated, mlp, process, save


@pytest.fixture
def run(tmp_path):
    return ["--run", str(save(mlp(data=generated()), tmp_path)), *REFERENCE, "--out", "run"]


def contents(folder="run"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_run_never_replaces_another(run):
    command(*run).succeeded()
    before = contents()
    command(*run, "--set", "training.seed=1").failed("already holds a run", "--resume")
    assert contents() == before


@pytest.mark.parametrize("resume", [(), ("--resume",)])
def test_the_users_own_files_stay(run, resume):
    os.mkdir("run")
    Path("run/notes.txt").write_text("mine")
    Path("run/spec.json").write_text("mine too")
    command(*run, *resume).failed("would replace spec.json")
    assert contents() == {"notes.txt": b"mine", "spec.json": b"mine too"}
    os.remove("run/spec.json")
    command(*run, *resume).succeeded()
    assert contents()["notes.txt"] == b"mine"


def test_neither_predictions_nor_a_trace_replace_the_input(run):
    command(*run).succeeded()
    np.save("x.npy", np.zeros((20, 5)))
    predict = ("--predict", "run", *REFERENCE, "--input", "x.npy")
    command(*predict, "--out", "./x.npy").failed("would replace the input")
    command(*predict, "--trace", ".").failed("would replace your own x.npy")
    assert np.load("x.npy").shape == (20, 5)


def test_out_is_a_file_or_lies_under_one(run):
    Path("run").write_text("mine")
    command(*run).failed("is a file")
    command(*run, "--out", "run/inside").failed("cannot write run/inside")


def test_a_full_disk_keeps_the_last_checkpoint(run):
    """A limit on the size of files fails a write part of the way through, as a full disk does."""
    command(*run).succeeded()
    before = contents()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    longer = [*run, "--resume", "--set", "training.steps=30"]
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}  # which the limit would cut short too
    full = process(*COMMAND, *longer, preexec_fn=limit, env=env)
    full.failed("cannot write run/checkpoint", "make room")
    assert contents() == before
    assert command(*longer, "--json").json()["steps"] == 30


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_truncated_files(run, kept):
    command(*run).succeeded()
    np.save("x.npy", np.zeros((2, 5)))
    for name in ("checkpoint.safetensors", "weights.safetensors"):
        Path("run", name).write_bytes(contents()[name][:kept])
    before = contents()
    command(*run, "--resume").failed("checkpoint.safetensors is cut short", "restore it")
    command("--predict", "run", "--input", "x.npy").failed("weights.safetensors is cut short")
    assert contents() == before


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": "one"}'])
def test_a_damaged_record(run, text):
    command(*run).succeeded()
    Path("run/run.json").write_text(text)
    command("--predict", "run", "--input", "x.npy").failed("run.json is damaged")


def test_a_closed_pipe_does_not_cost_the_run(run):
    reader, writer = os.pipe()
    os.close(reader)
    np.save("x.npy", np.zeros((5000, 5)))
    ends = [
        subprocess.run([*COMMAND, *each], stdout=writer, stderr=subprocess.PIPE, text=True)
        for each in (run, ["--predict", "run", *REFERENCE, "--input", "x.npy"])
    ]
    os.close(writer)
    assert [(end.returncode, end.stderr) for end in ends] == [(0, "saved to run\n"), (141, "")]


def test_output_is_utf_8_whatever_the_locale(run):
    check = [*COMMAND, "--check", run[1], "--set", 'model.name="F\\u00f6x"']
    printed = subprocess.check_output(check, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert printed.decode() == "OK Föx\n"


def test_divergence_keeps_the_last_good_checkpoint(run):
    wild = ("--set", "optimizer.learning_rate=1e20", "--set", "training.checkpoint_every=2")
    command(*run, *wild).failed("no longer finite at step", "lower optimizer.learning_rate")
    assert all(np.isfinite(x).all() for x in load_file("run/checkpoint.safetensors").values())
    assert "weights.safetensors" not in contents()


def test_two_runs_never_share_a_folder(run):
    with RunFolder(Path("run")).held():
        process(*COMMAND, *run, "--resume").failed("another run is writing to run")
        assert not contents()
    command(*run).succeeded()


def test_a_start_that_fails_leaves_the_folder_free(run):
    command(*run, "--set", "optimizer.learning_rate=1e20").failed("no longer finite")
    command(*run).succeeded()
