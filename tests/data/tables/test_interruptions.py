"""A run that is stopped while it reads a table, or that has no room for its working copy."""

import json
import os
import subprocess
import sys

import duckdb
import pytest

from tests.training.support import REFERENCE, mlp

# The working copy goes to the disk at once, and `act` is called when some of it is there.
PROGRAM = """
import os, resource, signal, sys
from dslc.cli import main
from dslc_runtime.data.tables import store

signal.signal(signal.SIGINT, signal.default_int_handler)
store._LARGEST_IN_MEMORY, append = 1, store.Spool.append

def act(spool, data):
    start = append(spool, data)
    {action}
    return start

store.Spool.append = act
main()
"""


def run_until(action, folder, name):
    rows = "SELECT n / 7 AS a, n / 3 AS target FROM range(3000) AS numbers(n)"
    with duckdb.connect() as database:
        database.execute(f"COPY ({rows}) TO '{folder / name}'")
    spec = mlp(1, inputs=[{"name": "x", "shape": ["batch", 1]}], data={"train": name})
    (folder / "spec.json").write_text(json.dumps(spec))
    (scratch := folder / "scratch").mkdir()
    command = [
        sys.executable,
        "-c",
        PROGRAM.format(action=action),
        "--run",
        "spec.json",
        *REFERENCE,
    ]
    environment = os.environ | {"TMPDIR": str(scratch)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert not list(scratch.iterdir())
    return done


@pytest.mark.parametrize(
    ("name", "signal", "status"), [("t.csv", "SIGINT", 130), ("t.parquet", "SIGTERM", 143)]
)
def test_a_signal_gives_its_status_and_leaves_nothing(tmp_path, name, signal, status):
    done = run_until(f"os.kill(os.getpid(), signal.{signal})", tmp_path, name)
    assert done.returncode == status, done.stderr
    assert "fault" not in done.stderr


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_full_folder_is_named(tmp_path, name):
    done = run_until("resource.setrlimit(resource.RLIMIT_FSIZE, (start + 1,) * 2)", tmp_path, name)
    assert done.returncode == 1
    assert f"a working copy of the table in {tmp_path / 'scratch'}" in done.stderr
