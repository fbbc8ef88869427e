"""Sizes that the inputs give: one compiled program serves them, and indices are checked at each."""

import numpy as np
import pytest

import dslc
from dslc_runtime.errors import DslcError
from tests.layers.cases import BY_NAME, CASES
from tests.layers.parity import assert_same
from tests.onnx.building import floats, in_onnx_runtime, parse, saved
from tests.training.support import load

OPENED = [opened for case in CASES if (opened := case.opened())]
QUICK = {"max_pool2d_ceil", "conv_transpose2d_smooth", "spectral_conv1d", "graph_conv"}


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case.name, marks=[] if case.name in QUICK else [pytest.mark.slow])
        for case in OPENED
        if case.name != "hypergraph_conv"  # whose limits are found for each number of pairs
    ],
)
def test_each_kind_of_layer_compiles_once_for_all_lengths(case, compiled):
    spec = case.spec(rows=5)
    model, reference = dslc.load(spec, threads=1), load(spec)
    for rows, length, width in ((2, 9, 8), (1, 10, 13), (5, 35, 6), (3, 8, 7)):
        arrays = case.arrays(rows=rows, length=length, width=width, nodes=width)
        assert_same(model.outputs(arrays), reference.outputs(arrays), 5e-5)
    assert len(compiled) == 1


def graph_of(nodes, highest):
    return {"x": floats(nodes, 5), "pairs": np.array([[0, highest], [highest, 1]])}


@pytest.mark.parametrize("nodes", ["nodes", "batch"])
@pytest.mark.parametrize("kind", ["graph_conv", "onnx"])
def test_an_index_is_checked_against_the_size_in_hand(kind, nodes, tmp_path):
    if kind == "onnx":
        edges = "edges" if nodes == "batch" else "2"
        text = f"g (float[n, 5] x, int64[2, {edges}] pairs) => (y) {{ y = Gather(x, pairs) }}"
        source = saved(parse(text), tmp_path)
    else:
        source = BY_NAME[kind].opened().spec(rows="all")
        source["inputs"][0]["shape"] = [nodes, 5]
    model = load(source)
    for count in (6, 9, 3):
        arrays = graph_of(count, count - 1)
        fresh = (
            in_onnx_runtime(source, arrays)[0] if kind == "onnx" else load(source).predict(arrays)
        )
        np.testing.assert_array_equal(model.predict(arrays), fresh)
        with pytest.raises(DslcError, match=f"takes 0 to {count - 1}"):
            model.predict(graph_of(count, count))


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        ("t = Concat<axis=0>(x, x)", lambda n: 2 * n),
        ("t, u = Split<num_outputs=2>(x)", lambda n: -(-n // 2)),
    ],
)
def test_a_limit_may_be_computed_from_sizes(body, limit, tmp_path):
    text = f"g (float[n, 5] x, int64[2, 2] pairs) => (y) {{ {body} y = Gather(t, pairs) }}"
    path = saved(parse(text), tmp_path)
    model = load(path)
    for count in (6, 9, 4):
        arrays = graph_of(count, limit(count) - 1)
        np.testing.assert_array_equal(model.predict(arrays), in_onnx_runtime(path, arrays)[0])
        with pytest.raises(DslcError, match=f"takes 0 to {limit(count) - 1}"):
            model.predict(graph_of(count, limit(count)))


def trained_on_one_length(layers, width=(3,), **options):
    spec = {
        "schema_version": 1,
        "model": {"name": "series", "batch": 4},
        "inputs": [{"name": "x", "shape": ["batch", "length", *["width"] * len(width)], **options}],
        "layers": [*layers, {"kind": "linear", "out_features": 1}],
        "loss": {"kind": "mse"},
        "optimizer": {"kind": "sgd", "learning_rate": 0.1},
        "training": {"steps": 2},
    }
    model = load(spec)
    model.fit(train={"x": floats(8, 6, *width), "target": floats(8, 1)})
    return model


def test_a_trained_model_takes_other_lengths(tmp_path, compiled):
    layers = [{"kind": "gru", "hidden_size": 5}, {"kind": "mean", "dim": 1}]
    fitted = trained_on_one_length(layers)
    fitted.save(tmp_path / "run")
    stored = dslc.load(tmp_path / "run", threads=1)
    for length in (6, 9, 1, 6, 17):
        x = floats(3, length, 3)
        told = dslc.load(tmp_path / "run", dims={"length": length}, backend="reference")
        for model in (fitted, stored):
            np.testing.assert_allclose(model.predict(x), told.predict(x), atol=1e-5)
    assert len(compiled) == 2  # for the training data's length, and for all others
    with pytest.raises(DslcError, match=r"\[3, 9, 4\], but the model takes .*length, width=3"):
        stored.predict(floats(3, 9, 4))


def test_a_length_that_something_learnt_depends_on_stays():
    with pytest.raises(DslcError, match=r"the model takes .*length=6"):
        trained_on_one_length([{"kind": "flatten"}]).predict(floats(3, 9, 3))
    mean = {"kind": "mean", "dim": 1, "keepdim": True}
    with pytest.raises(DslcError, match=r"the model takes .*length=6"):
        trained_on_one_length([mean], (), normalize="standard").predict(floats(3, 9))
