"""The generated step reads from top to bottom, in the model's own words."""

import ast
import re

import pytest

from dslc import pipeline
from dslc.driver.job import Job
from dslc.driver.opening import open_source
from dslc.targets.cpu import CpuTarget
from dslc.targets.cpu.machine import Machine
from tests.training.support import ROOT, TESTDATA, command, generated, mlp


def step_of(spec):
    job = Job(open_source(spec))
    return pipeline.generate(job.build, [job.step_program()])["model.py"].decode()


def test_the_layers_come_forward_and_then_backward():
    headings = re.findall(r"# (Forward|Backward): (.*)", step_of(mlp(data=generated())))
    order = [(stage, layer) for stage, layers in headings for layer in layers.split(", ")]
    assert [each for each in dict.fromkeys(order) if each[1] in ("'hidden'", "'out'")] == [
        ("Forward", "'hidden'"),
        ("Forward", "'out'"),
        ("Backward", "'out'"),
        ("Backward", "'hidden'"),
    ]


def test_buffers_name_their_part_and_kernels_what_their_uses_share():
    step = step_of(TESTDATA / "bench/transformer.json")
    for block in ("block1", "block2"):
        declared = rf"{block}_scores = memory.temporary\('float32', \(n_rows, 4, 1, 64, 64\), .*\)"
        assert re.search(rf"{declared}\n +kernels.block_scores_product\({block}_in_proj", step)


def test_a_layers_name_stays_inside_its_comment():
    spec = mlp(data=generated())
    spec["layers"][0]["name"] = "a\nraise SystemExit\r#"
    step = step_of(spec)
    assert re.search(r"\n    # Forward: .*'a\\nraise SystemExit\\r#'", step)
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(ast.parse(step)))


@pytest.mark.parametrize("vector_bytes", [32, 64])
def test_the_smallest_model_is_short_and_the_manual_quotes_it(vector_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "CPU", CpuTarget(Machine(vector_bytes, vector_bytes // 2, True)))
    command("--emit", TESTDATA / "tiny_mlp.json", "--out", tmp_path).succeeded()
    model, kernels = ((tmp_path / name).read_text() for name in ("model.py", "kernels.py"))
    assert len((model + kernels).splitlines()) < 250
    section = (ROOT / "help/emitted.md").read_text("utf-8").split("## Reading it")[1]
    of_model, of_kernels, *_ = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    assert of_model in model
    assert without_costs(of_kernels) in without_costs(kernels)


def without_costs(source):
    return re.sub(r"cycles=\d+", "", source)
