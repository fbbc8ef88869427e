"""A block that is computed again in the backward pass gives the same numbers in less memory."""

import copy

import numpy as np
import pytest

from dslc import pipeline
from dslc.kernels.program import lifetimes
from dslc.layers import repeating
from dslc.targets.cuda import CudaTarget
from tests.training.test_repeats import (
    CASES,
    DROPOUT,
    ENCODER,
    body,
    linear,
    model,
    outcome,
    step_of,
)

COMPILED = ["dropout and clipping"]


def recomputing(spec):
    spec = copy.deepcopy(spec)
    for layers in (spec["layers"], *(block["layers"] for block in spec["blocks"].values())):
        for layer in layers:
            layer |= {"recompute": True} if layer["kind"] == "block" else {}
    return spec


def assert_same(case, backend, tolerance):
    spec, _ = CASES[case]
    expected, found = outcome(spec, "reference"), outcome(recomputing(spec), backend)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, tolerance, tolerance / 100, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_the_interpreter_gives_the_same_numbers(case):
    assert_same(case, "reference", 1e-10)


@pytest.mark.parametrize(
    "case", [pytest.param(x, marks=[pytest.mark.slow] * (x not in COMPILED)) for x in CASES]
)
def test_kernels_give_the_same_numbers(case, monkeypatch):
    monkeypatch.setenv("DSLC_CHECKED", "1")
    assert_same(case, "cpu", 1e-8)


@pytest.mark.parametrize(("activation", "floats"), [("relu", 1), ("gelu", 2), ("silu", 2)])
def test_of_an_activation_only_what_the_gradient_needs_is_kept(activation, floats):
    """The next layer's input, and a slope, which for a ReLU is a bool."""
    layers = [linear(50, activation=activation), DROPOUT, linear(name="y")]
    program = pipeline.compile_graph(step_of(model([], layers) | {"blocks": {}}))
    last_layer = next(n for n, x in enumerate(program.launches) if x.origin.layer == "y")
    kept = [x.type for x, (first, last) in lifetimes(program).items() if first < last_layer < last]
    assert sum(x.shape[1:] == (50,) and x.dtype.kind == "f" for x in kept) == floats


@pytest.mark.parametrize(
    "how", ["in a loop", "one by one", pytest.param("on CUDA", marks=pytest.mark.slow)]
)
def test_each_further_copy_costs_only_its_input(how, monkeypatch):
    monkeypatch.setattr(repeating, "FEWEST_IN_A_LOOP", 1000 if how == "one by one" else 3)
    target = CudaTarget() if how == "on CUDA" else pipeline.CPU
    encoder = ENCODER | {"dim_feedforward": 64}
    specs = [model([encoder], [linear(16), body(count)], shape=[96, 4]) for count in (3, 7)]

    def growth(specs):
        few, many = (pipeline.compile_graph(step_of(x), target).arena_bytes for x in specs)
        return (many - few) / 4 / (5 * 96 * 16 * 8)

    assert growth(map(recomputing, specs)) < 2 and growth(specs) > 10
