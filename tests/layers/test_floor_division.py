"""`//` and `%` in formulas, against NumPy, PyTorch and ONNX Runtime."""

import numpy as np
import pytest
import torch

from tests.training.support import command, load, save

EDGES = [0, 1, -1, 2, 0.5, 0.1, -0.1, 0.3, 7, -7, 1e-9, -1e-9, 3e7]


def spec_of(dtype="float32", model_dtype="float32", **formulas):
    return {
        "schema_version": 1,
        "model": {"name": "m", "batch": 64, "dtype": model_dtype},
        "inputs": [{"name": name, "shape": ["batch"], "dtype": dtype} for name in "ab"],
        "layers": [{"name": k, "kind": "formula", "formula": v} for k, v in formulas.items()],
        "outputs": list(formulas),
    }


def pairs(values, dtype):
    return {
        name: x.ravel().astype(dtype)
        for name, x in zip("ab", np.meshgrid(values, values), strict=True)
    }


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_floats_divide_as_in_numpy(backend):
    # Data must be finite, so the infinities and NaN come from dividing by zero.
    spec = spec_of(x="a / (a != 9) * (a != 8) / (a != 8) / (a != -9)", q="x // y", r="x % y")
    spec["layers"].insert(1, {"name": "y", "kind": "formula", "formula": "b / (abs(b) != 9)"})
    spec["outputs"] += ["y"]
    random = np.random.default_rng(0).normal(size=12) * 10.0 ** np.arange(-4, 8)
    found = load(spec, backend=backend).outputs(pairs([*EDGES, 8, 9, -9, *random], "f"))
    with np.errstate(all="ignore"):
        quotient, remainder = np.divmod(found["x"], found["y"])
    assert np.isnan(found["x"]).any() and np.isinf(found["y"]).any()
    np.testing.assert_array_equal(found["q"], quotient)
    np.testing.assert_array_equal(found["r"], remainder)


def test_integers_are_divided_before_they_are_rounded_to_floats():
    given = pairs([2**24 + 1, -(2**31) + 1, 2**40 + 3, 10, -3, 7], np.int64)
    found = load(spec_of("int64", q="a // b", r="a % b", digit="a % 10")).outputs(given)
    np.testing.assert_array_equal(found["q"], (given["a"] // given["b"]).astype("f"))
    np.testing.assert_array_equal(found["r"], (given["a"] % given["b"]).astype("f"))
    np.testing.assert_array_equal(found["digit"], given["a"] % 10)


def test_gradients_are_pytorchs():
    given = pairs([1, 2, 0.5, 0.1, -0.1, -7.25], "f")
    spec = spec_of(r="a % b + a // b", by_a="d(r, a)", by_b="d(r, b)")
    found = load(spec).outputs(given)
    a, b = (torch.tensor(x, requires_grad=True) for x in given.values())
    (a % b + torch.div(a, b, rounding_mode="floor")).sum().backward()
    np.testing.assert_allclose(found["by_a"], a.grad, 1e-6)
    np.testing.assert_allclose(found["by_b"], b.grad, 1e-6)


@pytest.mark.parametrize(
    ("dtype", "values"), [("float32", [1, 2, 0.5, 0.1, -0.1, -7]), ("int32", [2**24 + 1, 10, -3])]
)
def test_the_export_divides_alike(tmp_path, dtype, values):
    import onnxruntime

    spec, given = spec_of(dtype, q="a // b", r="a % b"), pairs(values, dtype)
    command("--export", save(spec, tmp_path), "--out", tmp_path / "m.onnx").succeeded()
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["q", "r"], given)
    np.testing.assert_array_equal(found, np.array(np.divmod(given["a"], given["b"]), "f"))
