"""An export leaves sizes open, and gives dslc's numbers at every size that it takes."""

import numpy as np
import onnx
import pytest

from dslc.onnx.export.checking import runtime_session
from dslc_runtime.errors import DslcError
from tests.layers.cases import CASES
from tests.layers.parity import assert_same
from tests.onnx.building import floats, in_onnx_runtime, parse, saved
from tests.training.support import command, load, save

OPENED = [opened for case in CASES if (opened := case.opened())]
SIZES = [(1, 1, 1), (2, 2, 3), (1, 3, 2), (3, 4, 7), (1, 7, 4), (2, 8, 9), (5, 19, 5), (1, 34, 6)]


def exported(model, folder, *options):
    path = folder / "exported.onnx"
    command("--export", model, "--out", path, *options).succeeded()
    return path


def of_formula(text, **inputs):
    shapes = inputs or {"x": ["batch", "length"]}
    return {
        "schema_version": 1,
        "model": {"name": "m", "batch": 2},
        "inputs": [{"name": name, "shape": shape} for name, shape in shapes.items()],
        "layers": [{"name": "y", "kind": "formula", "formula": text}],
    }


@pytest.mark.parametrize("case", OPENED, ids=lambda case: case.name)
def test_each_kind_of_layer_takes_the_lengths_that_dslc_takes(case, tmp_path):
    spec = case.spec(rows=5)
    path = exported(save(spec, tmp_path), tmp_path)
    session, model, compared = runtime_session(path.read_bytes(), 1), load(spec), 0
    for rows, length, width in SIZES:
        arrays = case.arrays(rows=rows, length=length, width=width, nodes=width + 5)
        try:
            expected = model.outputs(arrays)
        except DslcError:  # too short for a window
            continue
        fed = {x.name: arrays[x.name] for x in session.get_inputs()}
        assert_same(dict(zip(expected, session.run(None, fed), strict=True)), expected, 5e-5)
        compared += 1
    assert compared >= 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mean(x[:, :8], 1)", lambda x: x[:, :8].mean(1)),
        ("x[:, -6:]", lambda x: x[:, -6:]),
        ("x[:, ::-1]", lambda x: x[:, ::-1]),
        ("x[:, 9::-2]", lambda x: x[:, 9::-2]),
        ("x[:, ::-3]", lambda x: x[:, ::-3]),
        ("x[:, ::3] * length", lambda x: x[:, ::3] * x.shape[1]),
        ("x[:, length // 2:]", lambda x: x[:, x.shape[1] // 2 :]),
        ("x[:, -1] + sum(x[:, :7:2], 1)", lambda x: x[:, -1] + x[:, :7:2].sum(1)),
        ("x[::-1, :4]", lambda x: x[::-1, :4]),
        ("reshape(transpose(x, 0, 1), (-1, 1))", lambda x: x.T.reshape(-1, 1)),
    ],
)
def test_slices_follow_the_length_there_and_back(text, expected, tmp_path):
    path = exported(save(of_formula(text), tmp_path), tmp_path)
    reopened = load(path)
    for shape in ((1, 1), (3, 2), (2, 5), (1, 8), (2, 16), (3, 23)):
        x = floats(*shape)
        for found in (in_onnx_runtime(path, {"x": x})[0], reopened.predict(x)):
            np.testing.assert_allclose(found, expected(x), atol=1e-5, strict=True)


def test_a_file_fails_by_name_where_its_graph_would_be_wrong(tmp_path):
    text = """g (float[b, n] x) => (float[b, n] y) {
        N = Shape<start=1>(x) c = Less(N, three) y = If(c) <
        then_branch = t () => (float[] a) { a = Neg(x) },
        else_branch = e () => (float[] a) { a = Exp(x) }> }"""
    path = exported(saved(parse(text, three=np.array([3])), tmp_path), tmp_path)
    x = floats(2, 3)
    np.testing.assert_allclose(in_onnx_runtime(path, {"x": x})[0], np.exp(x), 1e-6)
    with pytest.raises(Exception, match="this model needs n >= 3"):
        in_onnx_runtime(path, {"x": floats(2, 2)})


def test_sizes_that_must_be_equal_are_checked(tmp_path):
    spec = of_formula("x + z", x=["batch", "one"], z=["batch", "other"])
    path, x = exported(save(spec, tmp_path), tmp_path), floats(2, 5)
    np.testing.assert_allclose(in_onnx_runtime(path, {"x": x, "z": x})[0], 2 * x)
    with pytest.raises(Exception, match=r"this model needs (one == other|other == one)"):
        in_onnx_runtime(path, {"x": x, "z": x[:, :1]})


def test_a_size_that_is_needed_as_a_number_must_be_fixed(tmp_path):
    spec = of_formula("x", x=["batch", 2, "length"])
    spec = save(spec | {"layers": [{"kind": "fourier_filter1d"}]}, tmp_path)
    refused = command("--export", spec, "--out", tmp_path / "m.onnx")
    assert (refused.status, "'length' as a plain number" in refused.err) == (1, True)
    (x,) = onnx.load(exported(spec, tmp_path, "--dim", "length=6")).graph.input
    assert [d.dim_param or d.dim_value for d in x.type.tensor_type.shape.dim] == ["batch", 2, 6]


def test_a_plain_model_has_no_arithmetic_on_sizes(tmp_path):
    spec = of_formula("x") | {"inputs": [{"name": "x", "shape": ["batch", 3]}]}
    spec["layers"] = [{"kind": "linear", "out_features": 2, "activation": "relu"}]
    nodes = onnx.load(exported(save(spec, tmp_path), tmp_path)).graph.node
    assert {x.op_type for x in nodes} <= {"Transpose", "MatMul", "Add", "Relu", "Identity"}
