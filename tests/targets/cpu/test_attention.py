"""Attention in blocks, against PyTorch and against its own expansion."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from dslc import pipeline
from dslc.autodiff import gradients
from dslc.backends import get_backend
from dslc.ir import Graph, ops
from dslc.ir.interpreter import evaluate
from dslc.kernels.attention import AttentionKernel
from dslc.nn import random
from dslc.nn.attention import attend
from dslc.sizes import named
from dslc.targets.cpu.machine import Machine
from dslc_runtime.engine import Call
from tests.targets.languages import each_language
from tests.targets.running import run

language = each_language("gcc")

RATE = 0.25


def attention(batch, queries, keys, heads, groups, size, mixed, masks="", dtype="float32"):
    shapes = {
        "q": (batch, queries, heads, size),
        "k": (batch, keys, groups, size),
        "v": (batch, keys, groups, mixed),
        "cotangent": (batch, queries, heads, mixed),
    }
    *tensors, cotangent = (ops.input(name, shape, dtype) for name, shape in shapes.items())

    def dropout(x):
        return random.dropout(x, RATE, 1 / (1 - RATE), draws(x.shape))

    y = attend(
        *tensors,
        ops.iota(queries) if "causal" in masks else None,
        ops.input("real", (batch, keys), bool) if "padded" in masks else None,
        dropout if "dropout" in masks else None,
    )
    found = gradients(y * cotangent, tensors)
    return Graph({"y": y, **dict(zip(("dq", "dk", "dv"), found, strict=True))})


def draws(shape):
    return random.uniform(ops.input("key", (), np.int32), 7, shape)


def inputs_of(graph):
    rng = np.random.default_rng(0)
    values = {
        n: (2 * rng.standard_normal(x.shape)).astype(x.dtype) for n, x in graph.inputs.items()
    }
    if "real" in values:  # padding at the end with holes before it, at the start, and everywhere
        real, length = values["real"], values["real"].shape[1]
        real[0] = (np.arange(length) < length // 3) & (rng.random(length) < 0.8)
        real[1:2] = np.arange(length) >= length * 2 // 3
        real[2:3] = False
    return values


def with_pytorch(values, masks):
    q, k, v = (torch.tensor(values[x], dtype=torch.float64, requires_grad=True) for x in "qkv")
    keys, mixed = (x.repeat_interleave(q.shape[2] // k.shape[2], 2) for x in (k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q, keys) / q.shape[-1] ** 0.5
    visible = torch.ones(scores.shape, dtype=torch.bool)
    if "causal" in masks:
        visible = visible.tril()
    if "padded" in masks:
        visible &= torch.tensor(values["real"])[:, None, None]
    weights = scores.masked_fill(~visible, -1e300).softmax(-1) * visible
    if "dropout" in masks:
        drawn = evaluate(Graph({"": draws(scores.shape)}), values)[""]
        weights = weights * torch.tensor(drawn >= RATE) / (1 - RATE)
    y = torch.einsum("bhqk,bkhd->bqhd", weights, mixed)
    y.backward(torch.tensor(values["cotangent"]))
    return {"y": y.detach(), "dq": q.grad, "dk": k.grad, "dv": v.grad}


def assert_close(actual, expected, tolerance):
    for name, x in expected.items():
        scale = max(float(abs(x).max()), 1)
        np.testing.assert_allclose(actual[name], x, rtol=0, atol=tolerance * scale, err_msg=name)


def kernels_of(graph):
    launches = pipeline.compile_graph(graph).launches
    return [x.kernel for x in launches if isinstance(x.kernel, AttentionKernel)]


@pytest.mark.parametrize(
    ("sizes", "masks", "dtype"),
    [
        ((3, 203, 203, 4, 2, 20, 9), "causal padded dropout", "float32"),
        # The queries of these two are cut into parts.
        pytest.param((1, 520, 101, 1, 1, 8, 16), "", "float32", marks=pytest.mark.slow),
        pytest.param(
            (1, 520, 520, 2, 1, 32, 32), "causal dropout", "float64", marks=pytest.mark.slow
        ),
        pytest.param((3, 17, 81, 2, 2, 11, 40), "padded", "float64", marks=pytest.mark.slow),
        pytest.param((3, 64, 300, 2, 2, 16, 16), "padded", "float32", marks=pytest.mark.slow),
    ],
)
def test_it_agrees_with_pytorch_at_any_number_of_threads(sizes, masks, dtype, monkeypatch):
    monkeypatch.setenv("DSLC_CHECKED", "1")
    graph = attention(*sizes, masks, dtype)
    assert len(kernels_of(graph)) == 2
    values = inputs_of(graph)
    alone, shared = (run(graph, values, threads=threads) for threads in (1, 3))
    assert_close(alone, with_pytorch(values, masks), 1e-5 if dtype == "float32" else 1e-12)
    assert_close(shared, alone, 0)


@pytest.mark.slow
def test_the_tiles_of_a_wider_processor(language, monkeypatch):
    wide = replace(pipeline.CPU, cross_machine=Machine(64, 32, language == "numba"))
    monkeypatch.setattr(pipeline, "CPU", wide)
    graph = attention(2, 131, 131, 2, 1, 40, 16, "causal padded")
    values = inputs_of(graph)
    assert_close(run(graph, values), with_pytorch(values, "causal padded"), 1e-5)


def test_one_kernel_serves_every_length(monkeypatch):
    monkeypatch.setenv("DSLC_CHECKED", "1")
    built = []

    def build(_):
        built.append(length := named("length", 128))
        return attention(named("rows", 4), length, length, 2, 1, 8, 8, "causal padded")

    engine = get_backend("cpu", 2).engine(build)
    for rows, length in ((3, 100), (1, 1), (2, 5), (3, 96), (1, 211)):
        values = inputs_of(attention(rows, length, length, 2, 1, 8, 8, "causal padded"))
        for name, x in values.items():
            engine.write(name, x)
        actual = engine.run(Call("main", (("rows", rows), ("length", length))))
        assert_close(actual, with_pytorch(values, "causal padded"), 1e-5)
    assert len(built) == 1


@pytest.mark.slow
def test_a_key_that_is_not_a_number_spoils_only_the_queries_that_see_it():
    graph = Graph({"y": attention(1, 100, 100, 1, 1, 8, 8, "causal").outputs["y"]})
    values = inputs_of(graph)
    values["k"][0, 25] = np.nan
    spoilt = np.isnan(run(graph, values)["y"]).any(axis=(0, 2, 3))
    assert spoilt.tolist() == [False] * 25 + [True] * 75
