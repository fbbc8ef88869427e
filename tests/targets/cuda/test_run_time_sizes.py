"""One compiled program at many sizes, against the interpreter on a graph built for each."""

import numpy as np
import pytest

import dslc
from dslc.autodiff import gradients
from dslc.ir import Graph, ops
from dslc.targets.cuda import CudaTarget
from tests.driver.test_generation import MIXERS, language_model
from tests.ir.random_graphs import SizedGraph
from tests.targets.cpu.test_run_time_sizes import compare
from tests.targets.cuda.devices import on

DEVICES = ["lockstep", "ptx", "gpu"]


@pytest.fixture
def never_fixed(monkeypatch):
    monkeypatch.setattr(CudaTarget, "fixed_variants", 0)


@on(range(40), {"ptx": [1]}, ["ptx", "gpu"])
def test_training_steps_of_random_graphs(device, name, never_fixed):
    """In float32, as the PTX interpreter cannot take the sine of a float64."""

    def graph_at(a, b):
        case = SizedGraph(name, a, b, dtype="float32")
        found = zip(case.inputs, gradients(case.loss, case.inputs), strict=True)
        return Graph({"loss": case.loss} | {x.op.name: x - g * 0.1 for x, g in found})

    def values_at(a, b):
        return SizedGraph(name, a, b, dtype="float32").draw_values()

    cases, typical = [(5, 9), (1, 1), (2, 17), (33, 2)], [(4, 16), (64, 8), (256, 64)][name % 3]
    assert compare(graph_at, values_at, cases, typical, 1e-3, "cuda") == 1


# From the two sizes, the shapes of `x` and `y`; and what is computed of them.
CASES = {
    "rows": (lambda a, b: [(a, 19), (19, 9)], lambda x, y: x @ y + 1),
    "every side": (lambda a, b: [(a, b), (b, a)], lambda x, y: x @ y),
    "batches": (lambda a, b: [(a, 5, b), (a, b, 6)], lambda x, y: x @ y),
    "long sums": (lambda a, b: [(9, 40 * a), (40 * a, 5)], lambda x, y: x @ y),
    "no depth": (lambda a, b: [(5, a), (a, 6)], lambda x, y: x[:, 1:] @ y[1:] + 1),
    "no rows": (lambda a, b: [(a, b), (a, b)], lambda x, y: ops.sum(x[1:] * y[:-1], [1])),
    "means": (lambda a, b: [(a, b), (b,)], lambda x, y: x - ops.mean(x, [0]) * ops.amax(y)),
}


def compare_case(name, cases):
    shapes, compute = CASES[name]

    def graph_at(a, b):
        x, y = (ops.input(n, s, "float32") for n, s in zip("xy", shapes(a, b), strict=True))
        return Graph({"z": compute(x, y)})

    def values_at(a, b):
        random = np.random.default_rng(a)
        return {n: random.random(s, "float32") for n, s in zip("xy", shapes(a, b), strict=True)}

    return compare(graph_at, values_at, cases, (32, 32), 1e-5, "cuda")


@on(CASES, {"lockstep": CASES, "ptx": ["every side", "means"]}, DEVICES)
def test_tiles_and_lanes_keep_within_the_sizes(device, name, never_fixed):
    compare_case(name, [(3, 67), (1, 1), (16, 32), (37, 5)])


def test_after_two_sizes_all_share_one_program(device):
    assert compare_case("every side", [(n, n + 1) for n in (4, 5, 4, 6, 7, 1, 5, 20)]) == 3


@pytest.mark.slow
def test_prompts_of_many_lengths(device):
    spec = language_model(MIXERS["multihead"])
    ours, reference = (dslc.load(spec, backend=name) for name in ("cuda", "reference"))
    for length in (2, 3, 5, 4):
        prompt = list(range(length))
        assert ours.generate(prompt, 2) == reference.generate(prompt, 2)
