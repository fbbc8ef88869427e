"""Every function and cast on every dtype, where C's promotions and conversions could show."""

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np
import pytest

from dslc.ir import Graph, ops
from dslc.ir.primitives.elementwise import FUNCTIONS
from tests.targets.languages import C_FORMS, use_c
from tests.targets.running import run

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float32", "float64"]
QUICK = {("gcc", "bool"), ("gcc", "int8"), ("like-arm", "uint64"), ("scalar", "uint16")}
LENGTH = 19


def each(dtypes):
    cases = [(form, dtype) for form in C_FORMS for dtype in dtypes]
    marked = [pytest.param(*x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in cases]
    return pytest.mark.parametrize(("form", "dtype"), marked)


def numbers(dtype, seed):
    """Integers are of all sizes, so that their arithmetic wraps."""
    random = np.random.default_rng(seed)
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        any_size = random.integers(info.min, info.max, LENGTH - 5, dtype)
        return random.permutation(
            np.append(any_size, np.array([0, 1, 1, info.min, info.max], dtype))
        )
    return (
        random.uniform(0, 100, LENGTH).astype(dtype)
        if dtype != "bool"
        else random.random(LENGTH) < 0.5
    )


def assert_as_interpreted(outputs, values):
    graph = Graph(outputs)
    with np.errstate(all="ignore"):
        expected = ops.evaluate(graph, values)
    for name, found in run(graph, values).items():
        if found.dtype.kind == "f":
            np.testing.assert_allclose(found, expected[name], 1e-5, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(found, expected[name], err_msg=name, strict=True)


@each(DTYPES)
def test_functions_of_vectors_and_scalars(form, dtype, monkeypatch):
    use_c(form, monkeypatch)
    values = {"a": numbers(dtype, 0), "b": numbers(dtype, 1), "test": numbers("bool", 2)}
    a, b, test = (ops.input(name, x.shape, x.dtype) for name, x in values.items())
    outputs = {}
    for label, operands in {"vectors": (a, b), "mixed": (a, b[3]), "scalars": (a[2], b[3])}.items():
        for name, function in FUNCTIONS.items():
            if a.dtype.kind in function.kinds and function.arity < 3 and function.cost < 12:
                outputs[f"{name} of {label}"] = ops.apply(name, *operands[: function.arity])
        outputs[f"where of {label}"] = ops.where(test, *operands)
    outputs |= {"largest": ops.amax(a, 0), "reversed": a[::-1], "padded": ops.pad(a, [(2, 1)], 1)}
    if dtype != "bool":
        outputs |= {"sum": ops.sum(a, 0), "fmod": ops.apply("fmod", a, b), "plus": a + 100 < b}
        outputs["itself"] = ops.apply("less_equal", *[a[2]] * 2)
    assert_as_interpreted(outputs, values)


@each([*DTYPES, "float16", "bfloat16"])
def test_casts_of_vectors_and_scalars(form, dtype, monkeypatch):
    use_c(form, monkeypatch)
    x = ops.input("x", [LENGTH], dtype)
    targets = [name for name in [*DTYPES, "float16", "bfloat16"] if name != dtype]
    outputs = {name: ops.cast(x, name) for name in targets}
    outputs |= {f"one {name}": ops.cast(x[1], name) for name in targets}
    assert_as_interpreted(outputs, {"x": numbers(dtype, 0)})


@each(["bool", "int8", "float64"])
def test_products_cast_their_operands(form, dtype, monkeypatch):
    use_c(form, monkeypatch)
    values = {"x": np.ones((9, LENGTH), "f"), "w": np.stack([numbers(dtype, n) for n in range(21)])}
    x, w = (ops.input(name, each.shape, each.dtype) for name, each in values.items())
    w = ops.cast(w, "float32")
    outputs = {"right": ops.einsum("mk,nk->mn", x, w), "left": ops.einsum("mk,nk->nm", x, w)}
    assert_as_interpreted(outputs, values)
