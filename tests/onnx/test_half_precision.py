"""Models of 16-bit floats, whose values on the way are beyond that range."""

import ml_dtypes
import numpy as np
import pytest

from dslc import onnx_backend
from tests.onnx.building import in_onnx_runtime, parse

X = np.float16([[1, 2, 3, 4], [100, 200, 300, 400], [1e-4, 2e-4, 3e-4, 4e-4]])
BODIES = {
    "a norm": "s = Mul(x, x) m = ReduceMean<axes = [1]>(s) r = Sqrt(m) y = Div(x, r)",
    "a softmax": "h = Div(x, ten) e = Exp(h) m = ReduceSum(e) y = Div(e, m)",
    "a product": "t = Transpose(x) p = MatMul(x, t) q = MatMul(p, x) s = Sqrt(q) y = Log(s)",
    "moved on the way": "s = Mul(x, x) t = Transpose(s) i = Identity(t) r = Sqrt(i) "
    "y = Transpose(r)",
    "cast up": "s = Mul(x, x) w = Cast<to = 1>(s) r = Sqrt(w) y = Cast<to = 10>(r)",
    "constants": "s = Mul(large, large) q = Div(x, s) y = Mul(q, large)",
    "an output that overflows": "y = Mul(x, x)",
}


def model_of(body, dtype="float16"):
    weights = {"ten": np.array(10, dtype), "large": np.array(300, dtype)}
    tensor = f"{dtype.removesuffix('32')}[3, 4]"
    return parse(f"m ({tensor} x) => ({tensor} y) {{ {body} }}", 17, **weights)


def expected_of(body):
    """The same model in float32, with only its result rounded."""
    model = model_of(body.replace("to = 10", "to = 1"), "float32")
    with np.errstate(over="ignore"):
        return in_onnx_runtime(model, {"x": X.astype(np.float32)})[0].astype(np.float16)


@pytest.mark.parametrize("backend", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", BODIES)
def test_nothing_is_rounded_between_operators(name, backend):
    (y,) = onnx_backend.run_model(model_of(BODIES[name]), [X], backend=backend)
    np.testing.assert_allclose(y, expected_of(BODIES[name]), rtol=1e-3, strict=True)


def test_a_norm_is_as_in_onnx_runtime():
    model = model_of(BODIES["a norm"])
    (y,) = onnx_backend.run_model(model, [X])
    np.testing.assert_allclose(y, in_onnx_runtime(model, {"x": X})[0], rtol=1e-3, strict=True)


@pytest.mark.parametrize("cast", ["Cast<to = 10>(s)", "CastLike(s, x)"])
def test_a_cast_rounds(cast):
    model = model_of(f"s = Add(x, large) c = {cast} y = Sub(c, large)")
    (y,) = onnx_backend.run_model(model, [X], backend="reference")
    assert y.tolist() == ((X + np.float16(300)) - np.float16(300)).tolist()


def test_bfloat16_keeps_small_terms():
    x = np.full((3, 4), 0.5, ml_dtypes.bfloat16)
    model = model_of("s = Add(x, large) y = Sub(s, large)", "bfloat16")
    (y,) = onnx_backend.run_model(model, [x], backend="reference")
    assert y.dtype == x.dtype and y.tolist() == x.tolist()
