"""Building, caching and loading kernels with the user's C compiler."""

import os
import subprocess
import sys

import numpy as np
import pytest

from dslc.ir import Graph, ops
from dslc_runtime.c import compiler
from dslc_runtime.cpu.cache import code_cache
from dslc_runtime.errors import DslcError
from tests.fuzz.sanitizing import sanitizing_environment
from tests.spec.helpers import TESTDATA
from tests.targets.languages import use_c
from tests.targets.running import run


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    use_c("gcc", monkeypatch)
    monkeypatch.setenv("DSLC_CACHE_DIR", str(tmp_path))


@pytest.fixture
def builds(monkeypatch):
    sources, build = [], compiler.build_library
    monkeypatch.setattr(compiler, "build_library", lambda x: sources.append(x) or build(x))
    return sources


def tripled(name="x"):
    """As a new process would compute it."""
    loaded = code_cache()._addresses
    for key in [key for key in loaded if key.startswith("c")]:
        del loaded[key]
    graph = Graph({"y": ops.input(name, [3], "float32") * 3})
    return run(graph, {name: np.float32([1, 2, 3])}, "c")["y"].tolist()


def test_a_library_is_built_once_whatever_its_buffers_are_called(builds):
    assert tripled("x") == tripled("other") == [3, 6, 9]
    assert len(builds) == 1


def test_other_flags_build_it_again(builds, monkeypatch):
    tripled()
    monkeypatch.setenv("CFLAGS", "-O1")
    assert tripled() == [3, 6, 9]
    assert len(builds) == 2


def test_a_damaged_library_is_built_again(builds, tmp_path):
    tripled()
    (entry,) = tmp_path.glob("c*")
    entry.write_bytes(entry.read_bytes()[:-100])
    assert tripled() == [3, 6, 9]
    assert len(builds) == 2


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("CC", "no-such-compiler", "needs a C compiler, and 'no-such-compiler' cannot be run"),
        ("CC", "true", "'true' made no library"),
        ("CC", "'gcc", "CC cannot be read as a command: no closing quotation"),
        ("CFLAGS", "-fno-such-flag", "(?s)'gcc' failed; check CC and CFLAGS.*-fno-such-flag"),
        ("CFLAGS", "-c", "a compiled kernel cannot be loaded"),
    ],
)
def test_a_compiler_that_does_not_work_is_reported(variable, value, message, monkeypatch):
    monkeypatch.setenv(variable, value)
    with pytest.raises(DslcError, match=message):
        tripled()


def test_the_command_stops_before_it_makes_a_run_folder(tmp_path):
    spec, out = TESTDATA / "tiny_mlp.json", tmp_path / "run"
    command = [sys.executable, "-m", "dslc", "--run", spec, "--backend", "c", "--out", out]
    done = subprocess.run(
        command, env=os.environ | {"CC": "absent"}, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "install GCC or Clang" in done.stderr
    assert not out.exists()


OVERRUN = """
import numpy as np
from dslc.ir import Graph, ops
from tests.fuzz.sanitizing import with_sanitized_engine
from tests.targets.running import run

table, row = ops.input("table", [5], "float32"), ops.input("row", [], "int32")
with with_sanitized_engine():
    run(Graph({"y": ops.gather(table, row)}), {"table": np.ones(5, "f"), "row": np.int32(5)}, "c")
"""


@pytest.mark.slow
def test_the_sanitizers_find_a_planted_overrun():
    command, environment = [sys.executable, "-c", OVERRUN], sanitizing_environment()
    done = subprocess.run(command, env=environment, cwd=TESTDATA.parent, capture_output=True)
    assert b"heap-buffer-overflow" in done.stderr
