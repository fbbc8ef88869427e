"""Backends are found by name, and say what they cannot do."""

import re
from pathlib import Path

import numpy as np
import pytest

import dslc
from dslc.backends import BUILT_IN, backend_class
from tests.training.support import TESTDATA, command

MANUAL = Path(__file__).parents[2] / "help/architecture.md"
SPEC = TESTDATA / "tiny_mlp.json"


@pytest.fixture
def package(tmp_path, monkeypatch):
    """The manual's backend, beside some faulty ones."""
    example = re.search(r"\*\*A backend\*\*.*?```python\n(.*?)```", MANUAL.read_text(), re.S)[1]
    (tmp_path / "my_backends.py").write_text(example)
    (info := tmp_path / "my_backends-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-backends\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[dslc.backends]\n"
        "optimized = my_backends:Optimized\n"
        "misnamed = my_backends:Optimized\n"
        "missing = my_backends:Missing\n"
        "module = my_backends\n"
        "cpu = my_backends:Optimized\n"
    )
    monkeypatch.syspath_prepend(tmp_path)


def test_another_package_can_add_a_backend(package):
    added, reference = (dslc.load(SPEC, backend=name).fit() for name in ("optimized", "reference"))
    np.testing.assert_allclose(added.losses, reference.losses, rtol=1e-4)


def test_what_a_backend_cannot_do_is_refused_by_its_name(package, tmp_path):
    chosen = ("--backend", "optimized")
    command("--emit", SPEC, "--out", tmp_path / "gen", *chosen).failed("optimized has no kernels")
    command("--run", SPEC, "--profile", *chosen).failed("the optimized backend has no kernels")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("misnamed", "must be a subclass"),
        ("module", "must be a subclass"),
        ("missing", "cannot be loaded"),
        ("optimised", "did you mean 'optimized'"),
    ],
)
def test_a_faulty_backend_is_named(package, name, cause):
    with pytest.raises(dslc.DslcError, match=f"{name}.*{cause}"):
        dslc.load(SPEC, backend=name)


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_backends_keep_their_names(package, name):
    assert backend_class(name).name == name
