"""How much a model compiles."""

import subprocess
import sys

import pytest

from dslc import pipeline
from dslc.driver.job import Job
from dslc.driver.opening import open_source
from tests.targets.running import generated

NOISE = {"kind": "normal_seeded"}


def spec(shape, layers, **more):
    return {
        "schema_version": 1,
        "model": {"name": "m", "batch": 4},
        "inputs": [{"name": "x", "shape": ["batch", *shape]}],
        "layers": layers,
        "loss": {"kind": "mse"},
        "optimizer": {"kind": "adam"},
        "training": {"steps": 10},
        "data": {"rows": 8, "train": {"x": NOISE, "target": NOISE}},
        **more,
    }


def step(spec, *overrides):
    job = Job(open_source(spec, overrides))
    return job.graph(job.step_program(), fixed=True)


def kernels(spec):
    return len({launch.kernel for launch in pipeline.compile_graph(step(spec)).launches})


@pytest.mark.parametrize("layer", [{"kind": "lstm", "hidden_size": 8}, {"kind": "mamba"}])
def test_a_longer_sequence_adds_only_the_kernels_of_long_sums(layer):
    assert kernels(spec([1024, 6], [layer])) <= 1.3 * kernels(spec([8, 6], [layer]))


def test_thirty_equal_blocks_need_hardly_more_kernels_than_one():
    unit = [
        {"kind": "layer_norm"},
        {"kind": "linear", "out_features": 32, "activation": "gelu"},
        {"kind": "dropout", "p": 0.1},
        {"name": "down", "kind": "linear", "out_features": 16},
        {"kind": "add", "inputs": ["h", "down"]},
    ]
    blocks = {"unit": {"inputs": ["h"], "layers": unit}}
    one, three, thirty = (
        kernels(spec([16], [{"kind": "block", "block": "unit", "repeat": n}], blocks=blocks))
        for n in (1, 3, 30)
    )
    assert thirty == three <= one + 6


def test_the_rate_the_seed_and_the_length_of_a_run_are_not_compiled_in():
    model = spec([5], [{"kind": "linear", "out_features": 3}, {"kind": "dropout"}])
    others = "optimizer.learning_rate=0.5", "training.seed=7", "training.steps=99", "data.rows=40"
    first, second = (generated(step(model, *x)) for x in ((), others))
    assert first == second


def test_another_package_can_add_a_pass(tmp_path):
    (tmp_path / "doubling.py").write_text(
        "from dslc.ir import Graph\n"
        "def double(graph):\n"
        "    return Graph({name: x + x for name, x in graph.outputs.items()})\n"
    )
    (tmp_path / "doubling-1.dist-info").mkdir()
    (tmp_path / "doubling-1.dist-info/METADATA").write_text("Name: doubling\nVersion: 1\n")
    points = "[dslc.passes]\ndouble = doubling:double\n"
    (tmp_path / "doubling-1.dist-info/entry_points.txt").write_text(points)
    script = (
        "from dslc import pipeline; from dslc.ir import Graph, ops\n"
        "graph = Graph({'y': ops.full([], 21, 'int32')})\n"
        "print(ops.evaluate(pipeline.optimize(graph), {})['y'])"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "42\n"
    )
