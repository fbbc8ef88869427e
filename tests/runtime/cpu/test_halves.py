"""16-bit floats, on this processor and on the first x86-64, which has no instructions for them."""

import multiprocessing
import platform

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest

from dslc.ir import Graph, ops
from dslc.ir.primitives.elementwise import FUNCTIONS
from dslc_runtime.cpu.host import host
from tests.targets.languages import C_FORMS, use_c
from tests.targets.running import assert_matches_interpreter, run


def assert_same(found, expected):
    numbers = expected == expected
    assert np.array_equal(found == found, numbers)
    assert found[numbers].tobytes() == expected[numbers].tobytes()


def check_conversions(dtype):
    """Every value; and to round, every tie with its neighbours, and random bits."""
    halves = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        exact = halves.astype(np.float32)
        ties = np.append(exact[:-1] + np.diff(exact) / 2, np.float32([65520, -65520]))
        noise = np.random.default_rng(0).integers(2**32, size=9999, dtype=np.uint32).view("f")
        near = [np.nextafter(ties, np.float32(end)) for end in (-np.inf, np.inf)]
        singles = np.concatenate([exact, ties, *near, noise])
        values = {"halves": halves, "singles": singles, "few": halves[15360:15363]}
        x = {name: ops.input(name, each.shape, each.dtype) for name, each in values.items()}
        graph = {
            "wide": ops.cast(x["halves"], "float32"),
            "narrow": ops.cast(x["singles"], dtype),
            "padded": ops.pad(x["few"], [(1, 1)], -1.5),
        }
        found = run(Graph(graph), values)
        assert_same(found["wide"], exact)
        assert_same(found["narrow"], singles.astype(dtype))
    assert found["padded"].tolist() == [-1.5, *values["few"].tolist(), -1.5]


def check_product():
    x, weight = ops.input("x", (5, 9), "float32"), ops.input("weight", (9, 7), "float16")
    random = np.random.default_rng(0)
    values = {y.op.name: random.normal(size=y.shape).astype(y.dtype) for y in (x, weight)}
    assert_matches_interpreter(Graph({"y": x @ ops.cast(weight, "float32")}), values, 1e-5)


def check_functions():
    """Those that a newer processor has an instruction for."""
    x = ops.input("x", (11,), "float32")
    names = FUNCTIONS.keys() & {"floor", "rint", "sqrt", "exp", "erf"}
    graph = Graph({name: ops.apply(name, x) for name in sorted(names)})
    assert_matches_interpreter(graph, {"x": np.linspace(0, 5, 11, dtype="f")}, 1e-5)


def on_the_first_x86():
    features = llvm.get_host_cpu_features()
    features.update({name: name in ("64bit", "sse", "sse2") for name in features})
    llvm.get_host_cpu_features, llvm.get_host_cpu_name = lambda: features, lambda: "x86-64"
    assert not host().converts_float16
    check_conversions(np.float16)
    check_product()
    check_functions()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_conversions_are_numpys(dtype):
    check_conversions(dtype)


@pytest.mark.parametrize("form", C_FORMS)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_conversions_in_c_are_numpys(dtype, form, monkeypatch):
    use_c(form, monkeypatch)
    check_conversions(dtype)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the code is for x86-64")
def test_without_f16c():
    process = multiprocessing.get_context("spawn").Process(target=on_the_first_x86)
    process.start()
    process.join()
    assert process.exitcode == 0
