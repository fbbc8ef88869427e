"""Products of words of narrow numbers, against NumPy and the interpreter."""

from dataclasses import replace

import numpy as np
import pytest

from dslc import pipeline
from dslc.autodiff import gradients
from dslc.ir import Graph, ops
from dslc.ir.interpreter import evaluate
from dslc.ir.primitives.packed import PackedContract
from dslc.ir.primitives.scan import Scan
from dslc.onnx.operators.quantization import matmul_integer
from dslc.passes.mixed_precision import round_products
from tests.targets.cpu.test_convolutions import winograd_kernels
from tests.targets.cpu.test_run_time_sizes import compare
from tests.targets.languages import each_language
from tests.targets.running import assert_matches_interpreter, run

slow = pytest.mark.slow
language = each_language("gcc")


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setenv("DSLC_CHECKED", "1")


def dots_in(graph):
    def found(graph):
        for node in graph.nodes:
            yield from [node.op.dot] if isinstance(node.op, PackedContract) else []
            yield from found(node.op.body) if isinstance(node.op, Scan) else []

    return list(found(pipeline.optimize(graph, "layout", pipeline.CPU)))


def with_gradients(function, **shapes):
    """The cotangent is an input, so that no sum's last bit decides a rounding."""
    inputs = {name: ops.input(name, shape, "float32") for name, shape in shapes.items()}
    y = function(**inputs)
    found = gradients(ops.sum(y * ops.input("dy", y.shape, "float32")), [*inputs.values()])
    outputs = {f"d{name}": x for name, x in zip(inputs, found, strict=True)}
    return round_products(Graph({"y": y, **outputs}))


def drawn(graph):
    random = np.random.default_rng(0)
    return {name: random.standard_normal(x.shape, x.dtype) for name, x in graph.inputs.items()}


def linear(x, w):
    return ops.einsum("...i,oi->...o", x, w)


def strided(x, w):
    return ops.convolve(x, w, strides=(2, 1), margins=[(1, 1), (1, 0)], groups=2)


def heads(x, w):
    return ops.einsum("thd,shd->hts", *(ops.reshape(each, (-1, 3, 6)) for each in (x, w)))


@pytest.mark.parametrize(
    ("function", "x", "w"),
    [
        (linear, (13, 37), (21, 37)),
        (strided, (3, 6, 7, 5), (10, 3, 3, 2)),
        pytest.param(linear, (3, 10, 64), (48, 64), marks=slow),
        pytest.param(linear, (2100, 6), (2, 6), marks=slow),
        pytest.param(linear, (2, 70), (300, 70), marks=slow),
        pytest.param(heads, (7, 18), (9, 18), marks=slow),
    ],
)
def test_bfloat16_forward_and_backward(function, x, w):
    graph = with_gradients(function, x=x, w=w)
    assert set(dots_in(graph)) == {"dot_bfloat16"} and len(dots_in(graph)) >= 3
    assert_matches_interpreter(graph, drawn(graph), 1e-5, threads=2)


@slow
@pytest.mark.parametrize("dots", [(), ("dot_bfloat16",)])
def test_a_wide_convolution_keeps_winograds_tiles(dots, monkeypatch, language):
    machine = replace(pipeline.CPU.machine, dots=dots)
    monkeypatch.setattr(pipeline, "CPU", replace(pipeline.CPU, cross_machine=machine))

    def channels_last(x, w):
        y = ops.convolve(ops.moveaxis(x, -1, 1), w, margins=[(1, 1)] * 2)
        return ops.moveaxis(y, 1, -1)

    graph = with_gradients(channels_last, x=(3, 19, 23, 61), w=(62, 61, 3, 3))
    assert len(winograd_kernels(graph)) == 3 * ("scalar" not in language)
    assert_matches_interpreter(graph, drawn(graph), 5e-5, threads=2)


def test_bfloat16_at_any_size():
    def graph_at(a, b):
        return with_gradients(linear, x=(a, b), w=(19, b))

    cases = [(5, 9), (1, 1), (2, 18), (1301, 3)]
    assert compare(graph_at, lambda *x: drawn(graph_at(*x)), cases, (2400, 16), 1e-5) == 1


def test_a_scan_packs_its_weights_once():
    w, xs = ops.input("w", (11, 11), "float32"), ops.input("xs", (4, 5, 11), "float32")

    def step(state, slices):
        return [state[0] + linear(slices[0], w) + slices[0] @ w], []

    graph = round_products(Graph({"y": ops.scan(step, [xs[0]], [xs])[0][0]}))
    (scan,) = (x.op for x in pipeline.optimize(graph, "layout").nodes if isinstance(x.op, Scan))
    assert not any(x.shape == w.shape for x in scan.body.nodes) and len(dots_in(graph)) == 2
    assert_matches_interpreter(graph, drawn(graph), 1e-5)


@pytest.mark.parametrize("weight_first", [False, pytest.param(True, marks=slow)])
@pytest.mark.parametrize(("largest", "dot"), [(64, "int7"), (65, "int16")])
def test_no_pair_of_products_saturates(largest, dot, weight_first, monkeypatch):
    machine = replace(pipeline.CPU.machine, dots=("dot_int16", "dot_uint8_int7"))
    monkeypatch.setattr(pipeline, "CPU", replace(pipeline.CPU, cross_machine=machine))
    random = np.random.default_rng(0)
    x = random.choice([255, 254, 1], (19, 19)).astype(np.uint8)
    weight = random.choice([-largest, 5, largest], x.shape).astype(np.int8)
    order = -1 if weight_first else 1
    graph = Graph(
        {"y": matmul_integer(*[ops.input("x", x.shape, x.dtype), ops.constant(weight)][::order])}
    )
    assert dot in dots_in(graph)[0]
    expected = np.matmul(*[x.astype(int), weight][::order])
    np.testing.assert_array_equal(run(graph, {"x": x})["y"], expected)


def test_bytes_are_found_beneath_a_reshape():
    x, zero = ops.input("x", (3, 5, 4), "float32"), ops.input("zero", (), "uint8")
    merged = ops.cast(ops.reshape(ops.permute(x, [1, 0, 2]) * 40 + 128, (5, 12)), "uint8")
    weight = ops.constant(np.arange(-60, 60).reshape(12, 10), "int8")
    graph = Graph({"y": matmul_integer(merged, weight, zero)})
    values = {"x": np.linspace(-3, 3, 60, dtype="f").reshape(x.shape), "zero": np.array(9, "uint8")}
    assert len(dots_in(graph)) == 1
    assert_matches_interpreter(graph, values, 0)


@pytest.mark.parametrize("native", ["dot_int16", "dot_int8", "dot_uint8_int8"])
@pytest.mark.parametrize(
    ("left", "right", "rows", "is_constant"),
    [
        ("uint8", "int8", 13, True),
        pytest.param("int8", "uint8", 13, False, marks=slow),
        pytest.param("uint8", "uint8", 1, True, marks=slow),
        pytest.param("int8", "int8", 1, False, marks=slow),
    ],
)
def test_bytes_are_exact_at_their_extremes(native, left, right, rows, is_constant, monkeypatch):
    machine = replace(pipeline.CPU.machine, dots=(native,))
    monkeypatch.setattr(pipeline, "CPU", replace(pipeline.CPU, cross_machine=machine))
    random = np.random.default_rng(0)

    def extremes(shape, dtype):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return random.choice([low, low + 1, 3, high - 1, high], shape).astype(dtype)

    values = {
        "a": extremes((2, rows, 71), left),
        "b": extremes((71, 21), right),
        "p": extremes((), left),
        "q": extremes((21,), right),
    }
    nodes = (
        ops.constant(x) if is_constant and name in "bq" else ops.input(name, x.shape, x.dtype)
        for name, x in values.items()
    )
    graph = Graph({"y": matmul_integer(*nodes)})
    a, b, p, q = (x.astype(np.int64) for x in values.values())
    (dot,) = dots_in(graph)
    assert sorted(dot.split("_")) == sorted(native.split("_"))
    given = {name: values[name] for name in graph.inputs}
    np.testing.assert_array_equal(run(graph, given)["y"], (a - p) @ (b - q))
    packed = pipeline.optimize(graph, "layout", pipeline.CPU)
    np.testing.assert_array_equal(evaluate(packed, given)["y"], (a - p) @ (b - q))
