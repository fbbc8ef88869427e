"""Convolutions and their gradients against PyTorch: in Winograd's tiles, by phases, depthwise."""

import math
import random

import numpy as np
import pytest
import torch
from torch.nn import functional

from dslc import pipeline
from dslc.autodiff import gradients
from dslc.ir import Graph, ops
from dslc.kernels.product import find_product
from dslc.targets.cpu.winograd import blocking
from tests.targets.cpu.test_run_time_sizes import compare
from tests.targets.languages import each_language
from tests.targets.running import assert_matches_interpreter, run

slow = pytest.mark.slow
language = each_language("gcc")
TOLERANCE = 1e-5  # of the largest element


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setenv("DSLC_CHECKED", "1")


@pytest.fixture
def small_blocks(monkeypatch):
    """Winograd's tiles wherever they are possible, in several blocks of each kind."""
    monkeypatch.setattr(blocking, "WORTHWHILE", math.inf)
    monkeypatch.setattr(blocking, "HELD_BYTES", 50_000)
    monkeypatch.setattr(blocking, "MANY_CHANNELS", 20)
    monkeypatch.setattr(blocking, "SLICE", 16)


def step(x, w, stride=(1, 1), padding=(1, 1), dilation=(1, 1), groups=1, transposed=False):
    """Images are channels-last, as between layers. The weight is updated in place."""
    image, weight = ops.input("x", x, "float32"), ops.input("w", w, "float32")
    options = stride, [(n, n) for n in padding], dilation, groups
    if transposed:
        axes = zip(x[1:3], w[2:], stride, padding, dilation, strict=True)
        spatial = [(n - 1) * s - 2 * p + d * (k - 1) + 1 for n, k, s, p, d in axes]
        y = ops.convolve_transposed(ops.moveaxis(image, -1, 1), weight, spatial, *options)
    else:
        y = ops.convolve(ops.moveaxis(image, -1, 1), weight, *options)
    y = ops.tanh(ops.moveaxis(y, 1, -1) * 0.05)
    dx, dw = gradients(ops.sum(y * ops.input("dy", y.shape, "float32")), [image, weight])
    return Graph({"y": y, "dx": dx, "w": weight * 0.01 - dw})


def drawn(graph):
    draw = np.random.default_rng(0).standard_normal
    return {name: draw(x.shape, x.dtype) for name, x in graph.inputs.items()}


def assert_matches_torch(x, w, transposed=False, **options):
    options = {"padding": (1, 1), **options}
    graph = step(x, w, transposed=transposed, **options)
    values = drawn(graph)
    image, weight = (torch.tensor(values[k], dtype=torch.float64, requires_grad=True) for k in "xw")
    convolve = functional.conv_transpose2d if transposed else functional.conv2d
    y = torch.tanh(convolve(image.movedim(-1, 1), weight, **options).movedim(1, -1) * 0.05)
    (y * torch.tensor(values["dy"])).sum().backward()
    found = run(graph, values, threads=2)
    for name, expected in {"y": y, "dx": image.grad, "w": weight * 0.01 - weight.grad}.items():
        expected = expected.detach().numpy()
        limit = TOLERANCE * np.abs(expected).max()
        np.testing.assert_allclose(found[name], expected, 0, limit, err_msg=name)
    return graph, found


def winograd_kernels(graph):
    target = pipeline.CPU
    found = (
        (x.kernel, find_product(x.kernel))
        for x in target.adapt(pipeline.compile_graph(graph, target)).launches
    )
    return [y for x, p in found if p and (y := blocking.choose_blocking(x, p, target.machine))]


def test_all_three_products_take_tiles_and_threads_agree(language):
    graph, found = assert_matches_torch((3, 21, 19, 45), (50, 45, 3, 3))
    kinds = sorted(each.correlation.is_gradient for each in winograd_kernels(graph))
    assert kinds == ([] if "scalar" in language else [False, False, True])
    for name, alone in run(graph, drawn(graph), threads=1).items():
        np.testing.assert_array_equal(alone, found[name])


def test_constant_weights_of_many_channels_pass_in_packed_slices(language):
    weight = np.random.default_rng(0).standard_normal((128, 200, 3, 3), np.float32)
    image = ops.moveaxis(ops.input("x", (3, 14, 11, 200), "float32"), -1, 1)
    graph = Graph({"y": ops.convolve(image, ops.constant(weight), None, [(1, 1)] * 2)})
    assert_matches_interpreter(graph, drawn(graph), TOLERANCE, threads=2)
    packed = [each.correlation.filters for each in winograd_kernels(graph)]
    assert "scalar" in language or [len(filters) for filters in packed] == [1]


def test_a_product_with_few_channels_stays_plain():
    assert not winograd_kernels(step((8, 32, 32, 3), (32, 3, 3, 3)))


@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        ((2, 9, 8, 12), (35, 12, 3, 3), {"stride": (2, 2)}),
        ((5, 21, 30, 24), (24, 1, 3, 3), {"stride": (2, 1), "groups": 24}),
        pytest.param((2, 7, 6, 9), (5, 9, 1, 1), {"stride": (2, 3), "padding": (0, 0)}, marks=slow),
        pytest.param(
            (2, 5, 6, 9), (9, 7, 4, 4), {"stride": (2, 2), "transposed": True}, marks=slow
        ),
        pytest.param((2, 80, 72, 16), (24, 16, 3, 3), {}, marks=slow),
    ],
)
def test_strides_and_groups(x, w, options):
    assert_matches_torch(x, w, **options)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=slow) for seed in range(1, 40))])
def test_random_convolutions(seed, small_blocks):
    draw = random.Random(seed)

    def pair(*choices):
        return draw.choice(choices), draw.choice(choices)

    groups, transposed = draw.choice([1, 1, 1, 2]), draw.random() < 0.3
    channels, columns = pair(9, 16, 21, 32, 40)
    taps, dilation = pair(2, 3, 3, 3, 4, 5), pair(*[1] * 9, 2)
    x = draw.choice([1, 2, 7]), *pair(9, 12, 13, 22), channels * groups
    w = (channels * groups, columns) if transposed else (columns * groups, channels)
    options = {"stride": pair(1, 1, 1, 1, 2, 3), "padding": pair(0, 1, 2), "dilation": dilation}
    assert_matches_torch(x, (*w, *taps), transposed, groups=groups, **options)


@pytest.mark.parametrize("typical", [(64, 10), pytest.param((2, 16), marks=slow)])
def test_rows_and_widths_that_vary(typical, small_blocks):
    def graph_at(rows, width):
        return step((rows, 7, width, 17), (19, 17, 3, 3))

    cases = [(3, 5), (1, 1), (70, 10), (33, 4)]
    assert compare(graph_at, lambda *at: drawn(graph_at(*at)), cases, typical, TOLERANCE) == 1
