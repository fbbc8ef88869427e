"""The peers of the benchmarks train the network that we train."""

from functools import partial

import numpy as np
import pytest

import dslc
from dslc import pipeline
from dslc.targets.cpu import CpuTarget
from dslc.targets.cpu.machine import Machine
from tests.bench.specs import FULL_SIZE, NAMES, WIDTHS, read_spec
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


@pytest.mark.slow
@pytest.mark.parametrize(("variant", "vector_bytes"), [("standard", 32), ("odd", 64)])
@pytest.mark.parametrize("name", FULL_SIZE)
def test_kernels_of_full_size_take_pytorchs_step(name, variant, vector_bytes, monkeypatch):
    """At a rate of 1, what a weight loses is its gradient."""
    import torch

    from tests.bench.with_torch import Objective, tensor_of

    monkeypatch.setattr(pipeline, "CPU", CpuTarget(Machine(vector_bytes, vector_bytes // 2, True)))
    spec = read_spec(name, variant)
    for layer in spec["layers"]:
        layer.pop("dropout", None)
        if layer.get("activation") == "relu":  # whose slope a rounding error can flip
            layer["activation"] = "tanh"
    spec["optimizer"] = {"kind": "sgd", "learning_rate": 1.0}
    spec["training"] |= {"steps": 1, "shuffle": False}
    problem, model = problem_of(spec), dslc.load(spec)
    objective = Objective(problem, "cpu")
    loss = objective({key: tensor_of(x[0], "cpu") for key, x in problem.batches.items()})
    loss.backward()
    np.testing.assert_allclose(model.fit().final_loss, loss.item(), rtol=1e-5)
    trained = model.weights
    for key, weight in objective.model.named_parameters():
        error = torch.tensor(problem.weights[key] - trained[key]) - weight.grad
        assert error.norm() <= 2e-3 * weight.grad.norm() + 1e-7 * weight.norm(), key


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
