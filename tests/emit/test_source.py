"""The generated step reads from top to bottom, in the model's own words."""

import ast
import re

from dslc import pipeline
from dslc.driver.job import Job
from dslc.driver.opening import open_source
from tests.training.support import TESTDATA, generated, mlp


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
