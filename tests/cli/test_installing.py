"""Installed with pip into clean environments, and used from outside the checkout."""

import os
import shutil
import sys
import venv

import pytest

from tests.cli.test_frame import TINY, TINY_LINES, assert_same_lines
from tests.training.support import ROOT, command, process

pytestmark = pytest.mark.slow


def installed(requirement, folder):
    """The programs' folder of a new environment that has only this."""
    venv.create(folder)
    python = folder / "bin" / "python"
    process(sys.executable, "-m", "pip", "--python", python, "install", requirement).succeeded()
    return python.parent


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_dslc(source, tmp_path):
    if source == "wheel":
        process(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT).succeeded()
        requirement = next(tmp_path.glob("*.whl"))
    elif (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    programs = installed(requirement, tmp_path / "environment")
    spec = shutil.copy(TINY, tmp_path)
    assert_same_lines(process(programs / "dslc", "--run", spec).succeeded().out, TINY_LINES)
    process(programs / "dslc", "--emit", spec, "--out", "project").succeeded()
    process(programs / "python", "project/selftest.py").succeeded()


def test_an_emitted_project(tmp_path):
    command("--emit", TINY, "--out", "project").succeeded()
    python = installed("./project", tmp_path / "environment") / "python"
    listed = process(sys.executable, "-m", "pip", "--python", python, "list", "--format=json")
    names = {each["name"] for each in listed.json()}
    assert names == {"llvmlite", "numba", "numpy", "safetensors", "tiny-mlp-model"}
    own_cache = os.environ | {"DSLC_CACHE_DIR": str(tmp_path / "cache")}
    printed = process(python, "project/train.py", env=own_cache).succeeded().out
    assert printed == command("--run", TINY).out
