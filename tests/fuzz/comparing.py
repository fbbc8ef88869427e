"""Train a sample on kernels and in the interpreter, and find where they differ.

A random network can be badly conditioned. So the interpreter also runs from weights that are a
few units in the last place away, and the kernels may differ by a multiple of what that changes.
"""

import copy
import os
from dataclasses import replace
from unittest import mock

import numpy as np

from dslc import pipeline
from dslc.backends import Backend, get_backend
from dslc.backends.reference import ReferenceEngine
from dslc.driver.job import Job
from dslc.driver.opening import open_source
from dslc.ir.primitives.indexing import only_gathered
from dslc_runtime.console import Console
from dslc_runtime.training.trainer import DivergedError

TOLERANCE = {"float32": 2e-4, "float64": 1e-9}  # as a share of how far a tensor has moved
NUDGES = 2
NUDGES_IN_DOUBT = 12  # only some nudges tip a value that lies at a kink, as of relu
NUDGE_ULPS = 4
NOISE_FACTOR = 10
HOPELESS = 0.005  # with more noise than this share of the movement, a match proves little


class Inconclusive(Exception):
    """The interpreter itself diverges, or is too sensitive to rounding."""


class OptimizedEngine(ReferenceEngine):
    """Prints each program's kernels, but interprets the graph that they come from."""

    def __init__(self, build):
        super().__init__(self._optimized)
        self._build = build

    def _optimized(self, program):
        pipeline.generate(self._build, [program])
        return pipeline.optimize(self._build(program))

    def prepare(self, *programs):
        """Data has more rows than it declares, which only the graph before fusion shows."""
        for graph in map(self._build, programs):
            for name, node in graph.inputs.items():
                self.claim(name, node.shape, node.dtype, only_gathered(graph, node))


class PassesOnly(Backend):
    name = "passes"

    def engine(self, build, tf32):
        return OptimizedEngine(build)


KERNELS = {"one thread": get_backend("cpu", 1), "two threads": get_backend("cpu", 2)}
PASSES = {"the passes": PassesOnly()}


def job_of(sample):
    return Job(replace(open_source(copy.deepcopy(sample.spec)), splits={"train": sample.data}))


def trained(job, backend, weights, evaluates):
    """How far the steps move each weight, and the losses."""
    trainer = job.start(backend, Console(silent=True)).trainer
    for name, values in weights.items():
        trainer.engine.write(name, values)
    trainer.run(trainer.total_steps)
    losses = [loss for _, loss in trainer.progress.losses]
    if evaluates:
        losses.append(trainer.evaluator.evaluate("train", []).scores["loss"])
    moves = {name: x.astype(float) - weights[name] for name, x in trainer.weights().items()}
    return {**moves, "the losses": np.array(losses)}


def nudged(weights, dtype, seed):
    numbers, step = np.random.default_rng(seed), NUDGE_ULPS * np.finfo(dtype).eps
    return {
        name: np.asarray(x * numbers.normal(1, step, x.shape), dtype) if x.dtype == dtype else x
        for name, x in weights.items()
    }


def largest(values):
    return float(np.abs(values).max(initial=0))


def allowances(start, expected, others, dtype):
    """For each result, the largest difference that rounding explains."""
    moved = {name: largest(x) for name, x in expected.items()}
    typical = max(moved[name] for name in start if start[name].dtype.kind == "f")
    allowed = {}
    for name, x in expected.items():
        scale = max(moved[name], 0.01 * typical, 1e-4)  # a gradient may be zero but for rounding
        noise = max(largest(x - other[name]) for other in others)
        resolution = 2 * np.finfo(dtype).eps * largest(x + start.get(name, 0))
        if not noise <= HOPELESS * scale + resolution:
            raise Inconclusive(f"{name} is too sensitive to rounding")
        allowed[name] = TOLERANCE[dtype] * scale + NOISE_FACTOR * noise + resolution
    return allowed


def interpreted(job, weights, evaluates):
    try:
        with np.errstate(all="ignore"):
            return trained(job, get_backend("reference"), weights, evaluates)
    except DivergedError as error:
        raise Inconclusive("it diverges") from error


def differences(sample, backends=KERNELS):
    """A line for each result that is wrong."""
    job = job_of(sample)
    start, dtype = job.inference.read_weights(), sample.spec["model"]["dtype"]
    expected = interpreted(job, start, sample.evaluates)

    def allowed_after(nudges):
        starts = [nudged(start, dtype, seed) for seed in range(nudges)]
        others = [interpreted(job, weights, sample.evaluates) for weights in starts]
        return allowances(start, expected, others, dtype)

    allowed, errors = allowed_after(NUDGES), {}
    for label, backend in backends.items():
        with mock.patch.dict(os.environ, DSLC_CHECKED=str(int(sample.checked))):
            results = trained(job, backend, start, sample.evaluates)
        errors |= {(name, label): largest(results[name] - x) for name, x in expected.items()}
    if not all(error <= allowed[name] for (name, _), error in errors.items()):
        allowed = allowed_after(NUDGES_IN_DOUBT)
    return [
        f"{name}, with {label}: {error:.2g} > {allowed[name]:.2g}"
        for (name, label), error in errors.items()
        if not error <= allowed[name]
    ]
