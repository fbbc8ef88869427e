"""Runs tests of the `cpu` backend on the same kernels in C, where any warning is an error."""

import shutil

import pytest

from dslc import pipeline
from dslc.targets.c import CTarget
from dslc.targets.cpu.machine import Machine, host_machine

STRICT = "-Wall -Wextra -Wpedantic -Werror"

# The compiler, and the bytes of a vector if they are not the host's.
C_FORMS = {
    "gcc": ("gcc", None),
    "clang": ("clang", None),
    "scalar": ("gcc", 0),
    "clang-scalar": ("clang", 0),
    "like-arm": ("clang", 16),
    "gcc-64": ("gcc", 64),
}


def use_c(form, monkeypatch):
    compiler, vector_bytes = C_FORMS[form]
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    machine = host_machine() if vector_bytes is None else Machine.with_vectors(vector_bytes)
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setenv("CFLAGS", STRICT + " -funsigned-char" * (form == "like-arm"))
    monkeypatch.setattr(pipeline, "CPU", CTarget(machine))


def each_language(*quick):
    """A fixture for a module's tests. Forms of C that are not named are slow tests."""
    slow = [pytest.param(x, marks=pytest.mark.slow) for x in C_FORMS if x not in quick]

    @pytest.fixture(autouse=True, params=["numba", *quick, *slow])
    def language(request, monkeypatch):
        if request.param != "numba":
            use_c(request.param, monkeypatch)
        return request.param

    return language
