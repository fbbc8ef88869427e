"""Whole models on `--backend c`, against the interpreter."""

import subprocess
import sys
from functools import cache, partial

import pytest

from dslc.backends import get_backend
from dslc.driver.job import Job
from dslc.driver.opening import open_source
from dslc_runtime.console import Console
from tests.fuzz.comparing import C_KERNELS, differences, mismatches, trained
from tests.fuzz.generator import sample
from tests.fuzz.sanitizing import sanitizing_environment
from tests.spec.helpers import TESTDATA
from tests.targets.languages import use_c

slow = pytest.mark.slow
each_compiler = pytest.mark.parametrize("compiler", ["gcc", "clang"])


@pytest.mark.parametrize(("seed", "compiler"), [(2, "gcc"), (22, "clang")])
def test_random_specs(seed, compiler, monkeypatch):
    use_c(compiler, monkeypatch)
    assert differences(sample(seed), C_KERNELS) == []


@slow
@pytest.mark.parametrize("path", sorted(TESTDATA.glob("examples/*.json")), ids=lambda x: x.stem)
def test_a_step_of_each_example(path):
    """With a large `eps`, since Adam makes a whole step of a gradient that is only rounding."""
    adam = '{"kind": "adam", "learning_rate": 0.03, "eps": 0.01}'
    job = Job(open_source(path, [f"optimizer={adam}", "training.steps=1"]))

    @cache
    def engine_on(backend):
        return job.start(get_backend(*backend), Console(silent=True)).trainer.engine

    step = partial(trained, job, engine_on, job.plan.batch, False)
    assert mismatches(step, job.inference.read_weights(), True, "float32", C_KERNELS, False) == []


@slow
@each_compiler
@pytest.mark.parametrize(
    "command",
    [
        ["tests.fuzz.hunt", "--backend", "c", "--count", "60"],
        ["pytest", "-q", "-m", "slow", f"{__file__}::test_a_step_of_each_example"],
    ],
    ids=["every kind of layer", "examples"],
)
def test_under_the_sanitizers(command, compiler, monkeypatch):
    use_c(compiler, monkeypatch)
    run = [sys.executable, "-m", *command]
    subprocess.run(run, env=sanitizing_environment(), cwd=TESTDATA.parent, check=True)
