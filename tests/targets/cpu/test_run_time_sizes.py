"""One compiled program at many sizes, against the interpreter on a graph built for each."""

import numpy as np
import pytest

from dslc import sizes
from dslc.autodiff import gradients
from dslc.backends import get_backend
from dslc.ir import Graph, ops
from dslc.ir.interpreter import evaluate
from dslc_runtime.engine import Call
from tests.ir.random_graphs import SizedGraph
from tests.targets.languages import each_language

slow = pytest.mark.slow
language = each_language("gcc")


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setenv("DSLC_CHECKED", "1")


def compare(graph_at, values_at, cases, typical, tolerance, backend="cpu"):
    """Returns how many times the program was built."""
    builds = []

    def build(name):
        builds.append(name)
        return graph_at(*(sizes.named(k, n) for k, n in zip("ab", typical, strict=True)))

    engine = get_backend(backend, threads=2).engine(build)
    for a, b in cases:
        values = values_at(a, b)
        for name, value in values.items():
            engine.write(name, value)
        found = engine.run(Call("main", (("a", a), ("b", b))))
        for name, expected in evaluate(graph_at(a, b), values).items():
            ours = engine.read(name) if name in values else found[name]
            scale = max(1, np.abs(expected).max(initial=0))
            np.testing.assert_allclose(ours, expected, 0, tolerance * scale, err_msg=f"{a}, {b}")
    return len(builds)


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(s, marks=slow) for s in range(4, 120))])
def test_training_steps_of_random_graphs(seed, monkeypatch):
    monkeypatch.setenv("DSLC_CHECKED", str(seed // 2 % 2))
    dtype, tolerance = ("float64", 1e-9) if seed % 2 else ("float32", 1e-3)

    def graph_at(a, b):
        case = SizedGraph(seed, a, b, dtype=dtype)
        found = zip(case.inputs, gradients(case.loss, case.inputs), strict=True)
        return Graph({"loss": case.loss} | {x.op.name: x - g * 0.1 for x, g in found})

    def values_at(a, b):
        return SizedGraph(seed, a, b, dtype=dtype).draw_values()

    cases = [(5, 9), (1, 1), (2, 17), (16, 3), (33, 8), (7, 31)]
    typical = [(4, 16), (64, 8), (256, 64)][seed % 3]
    assert compare(graph_at, values_at, cases, typical, tolerance) == 1


@pytest.mark.parametrize(
    ("equation", "left", "right", "typical"),
    [
        ("mk,nk->mn", "a 203", "269 203", (64, 2)),  # rows, with fewer than a tile
        ("km,kn->mn", "a 77", "a 395", (128, 2)),  # a depth, with both operands packed
        ("km,kn->mn", "a 9", "a 19", (4096, 2)),  # summed in parts, of which the last is short
        ("kjm,kjn->mn", "a 7 9", "a 7 19", (1024, 2)),
        ("mk,nk->mn", "a 24", "b 24", (64, 64)),  # columns, transposed as they are packed
        ("mk,kn->mn", "a b", "b a", (64, 64)),
        ("km,km->m", "a 9", "a 9", (8192, 2)),  # no tiles
    ],
)
def test_products(equation, left, right, typical):
    def shapes(a, b):
        known = {"a": a, "b": b}
        return [[known[n] if n in known else int(n) for n in x.split()] for x in (left, right)]

    def graph_at(a, b):
        x, y = (ops.input(n, shape, "float32") for n, shape in zip("xy", shapes(a, b), strict=True))
        return Graph({"z": ops.einsum(equation, x, y) + 1})

    def values_at(a, b):
        rng = np.random.default_rng(a)
        return dict(zip("xy", (rng.random(x, "float32") for x in shapes(a, b)), strict=True))

    cases = [(1, 1), (2, 67), (5, 15), (13, 16), (64, 17), (257, 130), (1031, 3)]
    assert compare(graph_at, values_at, cases, typical, 1e-5) == 1
