"""Models among threads and in pools of processes."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dslc_runtime.cluster import Cluster
from dslc_runtime.execution.locking import Lock
from tests.training.support import load, mlp, process, regression

SEARCH = """
import multiprocessing, sys
from concurrent.futures import ThreadPoolExecutor
from tests.training.support import load, mlp, regression

def loss(width):
    return load(mlp(width), backend="cpu", threads=2).fit(regression(8, width)).final_loss

forked = sys.argv[1] == "processes"
with multiprocessing.get_context("fork").Pool(2) if forked else ThreadPoolExecutor(3) as pool:
    print(*pool.map(loss, [1, 2, 2]))
"""


@pytest.fixture
def eager_switching():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


def together(function, arguments):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(function, arguments))


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_threads_predict_as_they_would_alone(eager_switching, backend):
    model = load(mlp(), backend=backend)
    requests = [regression(1 + seed % 20, seed=seed)["x"] for seed in range(200)]
    for x, found in zip(requests, together(model.predict, requests), strict=True):
        np.testing.assert_array_equal(found, model.predict(x))


def test_threads_generate_as_they_would_alone(eager_switching):
    spec = mlp(loss=None, optimizer=None, training=None)
    spec["inputs"] = [{"name": "x", "shape": ["batch", 12], "dtype": "int32"}]
    spec["layers"] = [
        {"name": "e", "kind": "embedding", "num_embeddings": 9, "embedding_dim": 4},
        {"kind": "formula", "formula": "sin(5 * cumsum(e, 1))"},
        {"kind": "linear", "out_features": 9},
    ]
    model, prompts = load(spec), [[a, b] for a in range(4) for b in range(4)]
    found = together(lambda prompt: model.generate(prompt, 8), prompts)
    assert found == [model.generate(prompt, 8) for prompt in prompts]


def test_fits_take_turns_and_predictions_see_whole_weights(eager_switching):
    data, alone, shared = regression(), load(mlp()), load(mlp())
    stages = [alone.predict(data["x"])]
    for _ in range(2):
        alone.fit(data)
        stages.append(alone.predict(data["x"]))
    calls = [lambda: shared.fit(data)] * 2 + [lambda: shared.predict(data["x"])] * 50
    for found in together(lambda call: call(), calls)[2:]:
        assert any(np.array_equal(found, stage) for stage in stages)
    np.testing.assert_array_equal(shared.predict(data["x"]), stages[-1])


def test_a_copy_of_a_held_lock_is_free():
    lock = Lock()
    with lock.held():
        locks = [lock, copy.deepcopy(lock)]
        assert together(lambda each: each.held().acquire(blocking=False), locks) == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize("pool", ["processes", "threads"])
def test_a_pool_compiles_from_an_empty_cache(pool, tmp_path, monkeypatch):
    monkeypatch.setenv("DSLC_CACHE_DIR", str(tmp_path))
    losses = process(sys.executable, "-c", SEARCH, pool).succeeded().out.split()
    expected = [load(mlp(width)).fit(regression(8, width)).final_loss for width in (1, 2, 2)]
    assert list(map(float, losses)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("variable", "threads"), [("1", 1), ("3,2", 3), (" 2 ", 2), ("64", 4), ("0", 4), ("", 4)]
)
def test_omp_num_threads_lowers_the_default(monkeypatch, variable, threads):
    monkeypatch.setattr("dslc_runtime.cluster.usable_cores", lambda: {0, 1, 2, 3})
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert Cluster().threads() == threads
