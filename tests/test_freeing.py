"""A dropped model frees its state and its data at once, with no garbage collection."""

import gc
import weakref
from contextlib import suppress

import pytest

from dslc import DslcError
from dslc_runtime.execution.state import HostState
from tests.training.support import load, mlp, regression

STOPPING = {"epochs": 3, "early_stopping": {"patience": 1}}


def fits(backend, rows, folder):
    load(mlp(), backend=backend).fit(rows)


def predicts(backend, rows, folder):
    load(mlp(), backend=backend).predict(rows["x"])


def stops_early_and_saves(backend, rows, folder):
    model = load(mlp(training=STOPPING), backend=backend)
    model.fit(rows, rows)
    model.predict(rows["x"])
    model.save(folder)


def searches_and_resumes(backend, rows, folder):
    for steps in (2, 4):
        spec = mlp(batch="all", optimizer={"kind": "lbfgs"}, training={"steps": steps})
        load(spec, backend=backend).fit(rows, out=folder, resume=True)


def diverges(backend, rows, folder):
    with suppress(DslcError):
        load(mlp(optimizer={"kind": "sgd", "learning_rate": 1e100}), backend=backend).fit(rows)
        pytest.fail("it has trained")


@pytest.fixture
def engines(monkeypatch):
    """Those that are alive."""
    alive, start = weakref.WeakSet(), HostState.__init__
    monkeypatch.setattr(HostState, "__init__", lambda self: alive.add(self) or start(self))
    gc.disable()
    yield alive
    gc.enable()


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(
    "use", [fits, predicts, stops_early_and_saves, searches_and_resumes, diverges]
)
def test_nothing_outlives_the_model(use, backend, engines, tmp_path):
    rows = regression(8)
    x = weakref.ref(rows["x"])
    use(backend, rows, tmp_path)
    del rows
    assert (list(engines), x()) == ([], None)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_second_fit_frees_the_first(backend, engines):
    model = load(mlp(), backend=backend)
    for _ in range(3):
        model.fit(regression(8))
        assert len(engines) == 1
