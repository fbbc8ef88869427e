"""The peers of the benchmarks train the network that we train."""

from functools import partial

import numpy as np
import pytest

import dslc
from tests.bench.specs import NAMES, WIDTHS, read_spec
from tests.bench.with_dslc import problem_of


def small(name):
    spec = read_spec(name, "odd")
    spec["model"]["batch"], spec["data"]["rows"] = 3, 6
    spec["training"] |= {"steps": 4, "shuffle": False, "log_every": 1}
    return spec


def assert_same_losses(spec, forms):
    result = dslc.load(spec, backend="reference").fit()
    ours = [loss for _, loss in result.losses]
    for build in forms:
        take, steps = build(), 0
        while steps < len(ours):
            taken, loss = take(1)
            steps += taken
            np.testing.assert_allclose(loss, ours[steps - 1], rtol=2e-4)


@pytest.mark.parametrize("name", NAMES)
def test_pytorch(name):
    from tests.bench.with_torch import module_step, steps

    spec = small(name)
    assert_same_losses(spec, [lambda: steps(problem_of(spec), "cpu", module_step)])


@pytest.mark.parametrize("name", ["tiny", "cnn", "transformer", "pinn"])
def test_pytorch_traced_as_one_graph(name):
    from tests.bench.with_torch import steps, whole_step

    spec, uncompiled = small(name), partial(whole_step, wrap=lambda graph: graph)
    assert_same_losses(spec, [lambda: steps(problem_of(spec), "cpu", uncompiled)])


@pytest.mark.parametrize(
    "name",
    [each if each == "tiny" else pytest.param(each, marks=pytest.mark.slow) for each in NAMES],
)
def test_jax(name, monkeypatch):
    pytest.importorskip("jax", reason="needs the bench extra")
    from tests.bench import with_jax

    monkeypatch.setattr(with_jax, "LONGEST_SCAN", 2)
    spec = small(name)
    assert_same_losses(spec, with_jax.forms(problem_of(spec), 1, "cpu").values())


@pytest.mark.parametrize("name", NAMES)
def test_variants(name):
    odd = read_spec(name, "odd")
    widths = [layer[key] for layer in odd["layers"] for key in WIDTHS if key in layer]
    assert all(size % 8 for size in [odd["model"]["batch"], *widths])

    standard, large = (problem_of(read_spec(name, each)).flops for each in ("standard", "large"))
    assert 6 <= large / standard <= 14
