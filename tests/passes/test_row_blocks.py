"""A wide last layer and its loss run in blocks of rows, and give what they give whole."""

import numpy as np
import pytest

from dslc import pipeline
from dslc.ir import Graph, ops
from dslc.ir.primitives.scan import Scan
from dslc.passes import memory_planning, row_blocks
from tests.bench.specs import read_spec
from tests.targets.running import assert_matches_interpreter
from tests.training.support import UNIFORM
from tests.training.test_repeats import ADAMW, outcome, step_of

CLASSES = 37


def head(shape, batch=5, rows=13, target=None, bias=True, **loss):
    train = {"x": UNIFORM, "target": target or {"kind": "uniform_seeded", "range": [0, CLASSES]}}
    return {
        "schema_version": 1,
        "model": {"name": "m", "batch": batch, "dtype": "float64"},
        "inputs": [{"name": "x", "shape": ["batch", *shape]}],
        "layers": [
            {"name": "hidden", "kind": "linear", "out_features": 3, "activation": "tanh"},
            {"name": "counts", "kind": "formula", "formula": "x[..., 0] > -0.5"},
            {"name": "y", "kind": "linear", "out_features": CLASSES, "inputs": ["hidden"]}
            | {"bias": bias},
        ],
        "loss": {"kind": "cross_entropy", **loss},
        "optimizer": {**ADAMW, "clip_grad_norm": 0.5},
        "training": {"steps": 4},
        "data": {"rows": rows, "train": train},
    }


WEIGHTS = np.linspace(0.5, 2, CLASSES).tolist()
QUICK = {"a length that no block divides": head([101, 2], mask="counts", label_smoothing=0.1)}
SLOW = {
    "whole blocks": head([12, 2], class_weight=WEIGHTS, bias=False),
    "rows alone, with a short last batch": head([2], batch=64, rows=131),
    "squared errors": head([12, 2], target=UNIFORM, kind="mse"),
}


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(row_blocks, "FEWEST_BYTES", 0)
    monkeypatch.setattr(row_blocks, "FEWEST_ROWS", 15)
    monkeypatch.setattr(memory_planning, "FEWEST_BYTES_OVERWRITTEN", 0)
    monkeypatch.setenv("DSLC_CHECKED", "1")


def loops_in(graph):
    return sum(isinstance(x.op, Scan) for x in pipeline.optimize(graph, "row_blocks").nodes)


@pytest.mark.parametrize("case", [*QUICK, *(pytest.param(x, marks=pytest.mark.slow) for x in SLOW)])
def test_training_in_blocks_agrees_with_the_interpreter(case, at_any_size):
    spec = (QUICK | SLOW)[case]
    assert loops_in(step_of(spec)) == 1
    found, expected = outcome(spec, "cpu"), outcome(spec, "reference")
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-8, atol=1e-10, err_msg=name)


@pytest.mark.parametrize(
    "reader",
    [lambda y: y, lambda y: ops.sum(y - ops.mean(y, 0), 1), lambda y: ops.amax(y, 0)],
    ids=["it is an output", "rows meet", "no sum"],
)
def test_what_needs_all_rows_at_once_is_left_whole(reader, at_any_size):
    y = ops.input("x", (60, 2), "float32") @ ops.input("w", (2, CLASSES), "float32")
    assert loops_in(Graph({"total": ops.sum(y, 1)})) == 1
    assert loops_in(Graph({"total": ops.sum(y, 1), "other": reader(y)})) == 0


def test_a_result_overwrites_only_what_is_read_in_step_and_for_the_last_time(at_any_size):
    x = ops.input("x", (9, 9), "float64")
    a = x @ x
    b = ops.exp(a - ops.amax(a, 1, keepdims=True))
    c = b @ x
    d = (c + ops.swapaxes(c, 0, 1) * ops.sum(b, 1, keepdims=True)) @ x
    graph = Graph({"y": d @ b})
    launches = pipeline.compile_graph(graph).launches
    assert min(len(each.arguments) for each in launches if each.kernel.inner) <= 2
    assert_matches_interpreter(graph, {"x": np.random.default_rng(0).normal(size=(9, 9))})


def test_the_logits_of_a_language_model_are_never_all_stored():
    spec = read_spec("language")
    spec["model"]["batch"], spec["data"]["rows"] = 16, 16
    del spec["layers"][1:-1]
    assert pipeline.compile_graph(step_of(spec)).arena_bytes < 16 * 256 * 16000 * 4 / 2
