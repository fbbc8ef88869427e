"""A large table's gradient takes no memory of its own, and gives the update the same bits."""

import numpy as np
import pytest

from dslc import pipeline
from dslc.autodiff import gradients
from dslc.ir import Graph, ops
from dslc.ir.interpreter import evaluate
from tests.targets.running import assert_matches_interpreter

ROWS, WIDTH = 5003, 19


def momentum_step(shape):
    random = np.random.default_rng(0)
    values = {name: random.normal(size=(ROWS, WIDTH)).astype(np.float32) for name in "wv"}
    values["ids"] = random.choice([0, 1, 77, 4000, ROWS - 1, *range(9, 99)], shape).astype(np.int32)
    w, v, ids = (ops.input(name, x.shape, x.dtype) for name, x in values.items())
    rows = ops.gather(w, ids)
    (gradient,) = gradients(ops.sum(ops.tanh(rows) * rows), [w])
    v = v * 0.9 + gradient
    return Graph({"v": v, "w": w - v * 0.1}), values


@pytest.mark.parametrize("shape", [(), (211,), (7, 31)])
def test_the_pass_keeps_every_bit_where_rows_repeat(shape):
    graph, values = momentum_step(shape)
    before, after = (pipeline.optimize(graph, name) for name in ("dead_code", "sparse_gradients"))
    np.testing.assert_equal(evaluate(after, values), evaluate(before, values))
    assert pipeline.compile_graph(graph).arena_bytes < values["w"].nbytes / 4


def test_its_kernels_match_the_interpreter(monkeypatch):
    monkeypatch.setenv("DSLC_CHECKED", "1")
    assert_matches_interpreter(*momentum_step((7, 31)), 1e-5, threads=2, times=3)
