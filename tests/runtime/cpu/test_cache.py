"""The kernel cache, through the same pieces as an emitted project uses."""

import subprocess
import sys

import numba
import numpy as np
import pytest

from dslc_runtime.cpu import language
from dslc_runtime.cpu.cache import CodeCache
from dslc_runtime.cpu.kernel import Launch, kernel
from dslc_runtime.cpu.launcher import run_now

SOURCE = """
@numba.njit
def place():
    return {place}

@kernel()
def {name}(x: float32, {out}: float32, team):  # {name}
    store({out}, 0, load(x, place()) * 2.0)
"""


def doubler(name="double", out="y", place=0):
    scope = {"numba": numba, "kernel": kernel, "__name__": __name__, **vars(language)}
    exec(SOURCE.format(name=name, out=out, place=place), scope)
    return scope[name]


def run(kernel, *buffers):
    run_now(Launch(kernel, buffers, layers=()))


def compilations(*kernels):
    """As a new process would load them."""
    cache = CodeCache()
    cache.load(kernels)
    return cache.compiled


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DSLC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_names_and_comments_are_no_part_of_the_key(folder):
    assert compilations(doubler()) == 1
    assert compilations(doubler(), doubler(name="twice", out="result")) == 0


def test_a_changed_helper_is_compiled_again(folder):
    x, y = np.array([1, 5], np.float32), np.zeros(1, np.float32)
    run(doubler(place=0), x, y)
    assert y[0] == 2
    run(doubler(place=1), x, y)
    assert y[0] == 10


@pytest.mark.parametrize(
    "damage", [lambda code: b"", lambda code: code[:-9], lambda code: code[::-1]]
)
def test_a_damaged_entry_is_replaced(folder, damage):
    compilations(doubler())
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compilations(doubler()), compilations(doubler())] == [1, 0]


def test_a_cache_that_cannot_be_written_is_a_warning(folder, caplog):
    folder.write_text("a file is in the way, even for root")
    assert compilations(doubler(), doubler(place=1)) == 2
    assert caplog.text.count("set DSLC_CACHE_DIR") == 1


def test_checked_kernels_catch_a_planted_overrun(monkeypatch):
    monkeypatch.setenv("DSLC_CHECKED", "1")
    x, y = np.ones(3, np.float32), np.zeros(1, np.float32)
    run(doubler(place=2), x, y)
    for place in (3, -1):
        with pytest.raises(IndexError, match="double went outside a buffer"):
            run(doubler(place=place), x, y)


@pytest.mark.parametrize("runs", [2, pytest.param(8, marks=pytest.mark.slow)])
def test_runs_share_an_empty_cache_and_the_next_never_imports_numba(
    folder, tmp_path, runs, request
):
    spec = str(request.config.rootpath / "testdata" / "tiny_mlp.json")
    command = [sys.executable, "-X", "importtime", "-m", "dslc", "--run", spec]
    options = {"stdout": subprocess.PIPE, "text": True, "cwd": tmp_path}
    started = [subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) for _ in range(runs)]
    (printed,) = {process.communicate()[0] for process in started}
    assert printed.startswith("step 0 loss 0.43104")

    command += ["--set", "optimizer.learning_rate=0.01"]
    later = subprocess.run(command, stderr=subprocess.PIPE, check=True, **options)
    assert later.stdout != printed
    assert "llvmlite" in later.stderr and " numba" not in later.stderr
