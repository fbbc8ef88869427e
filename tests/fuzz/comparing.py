"""Train a sample and predict with it, on kernels and in the interpreter, and find differences.

One engine runs all of a sample's sizes, so that a program compiled for one must serve the others.

A random network can be badly conditioned. So the interpreter also runs from values that are a
few units in the last place away, and the kernels may differ by a multiple of what that changes.
"""

import copy
import math
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from unittest import mock

import numpy as np

import dslc
from dslc import pipeline
from dslc.backends import get_backend
from dslc.driver.job import Job
from dslc.driver.opening import open_source
from dslc.ir.interpreter import evaluate
from dslc.layers import repeating
from dslc_runtime.cluster import world
from dslc_runtime.console import Console
from dslc_runtime.errors import DslcError
from dslc_runtime.training.line_search import Trial
from dslc_runtime.training.trainer import DivergedError, Trainer
from tests.fuzz.sanitizing import with_sanitized_engine

TOLERANCE = {"float32": 2e-4, "float64": 1e-9}  # as a share of how far a tensor has moved
NUDGES = 2
NUDGES_IN_DOUBT = 12  # only some nudges tip a value that lies at a kink, as of relu
NUDGE_ULPS = 4
NOISE_FACTOR = 10
HOPELESS = 0.005  # with more noise than this share of the movement, a match proves little


class Inconclusive(Exception):
    """The interpreter itself diverges, or is too sensitive to rounding."""


@dataclass(frozen=True)
class Runner:
    backend: str
    threads: int | None = None
    optimizes: bool = False  # the interpreter gets each graph after the passes

    def __call__(self, run, values):
        optimized = cache(pipeline.optimize) if self.optimizes else lambda graph: graph
        fewest = math.inf if self.backend == "reference" else repeating.FEWEST_IN_A_LOOP
        with (
            mock.patch(
                "dslc.backends.reference.evaluate", lambda graph, x: evaluate(optimized(graph), x)
            ),
            mock.patch.object(repeating, "FEWEST_IN_A_LOOP", fewest),
            with_sanitized_engine(),
        ):
            return run((self.backend, self.threads), values)


KERNELS = {"one thread": Runner("cpu", 1), "two threads": Runner("cpu", 2)}
C_KERNELS = {"C": Runner("c", 2)}
PASSES = {"the passes": Runner("reference", optimizes=True)}


def job_of(sample):
    """There are rows enough for the largest batch."""
    batched = {each["name"]: each["shape"][0] == "batch" for each in sample.spec["inputs"]}
    rows = max(len(x) for x in sample.data.values())
    more = np.arange(max(rows, *sample.batches, 0)) % rows
    data = {
        name: x[more] if sample.batches and batched.get(name, True) else x
        for name, x in sample.data.items()
    }
    return Job(replace(open_source(copy.deepcopy(sample.spec)), splits={"train": data}))


def trained(job, engine_on, batch, evaluates, backend, weights):
    """How far the steps move each weight, and the losses. Another `batch` takes one step."""
    plan = replace(job.plan, batch=batch or job.plan.batch)
    trainer = Trainer(engine_on(backend), plan, job.dataset, copy.deepcopy(weights), world())
    trainer.run(1 if batch else trainer.total_steps)
    losses = [loss for _, loss in trainer.progress.losses]
    if evaluates:
        losses.append(trainer.evaluator.evaluate("train", []).scores["loss"])
    moves = {name: x.astype(float) - weights[name] for name, x in trainer.weights().items()}
    return {**moves, "the losses": np.array(losses)}


def predicted(model_on, backend, inputs):
    return {name: x.astype(float) for name, x in model_on(backend).outputs(inputs).items()}


def inputs_of(sample, rows, length):
    """Drawn from the sample's own data, so that indices stay valid."""
    numbers, inputs = np.random.default_rng([rows, length or 0]), {}
    for each in sample.open_spec["inputs"]:
        values = sample.data[each["name"]]
        for axis, size in enumerate(each["shape"]):
            if count := {"batch": rows, "length": length}.get(size):
                values = values.take(numbers.integers(values.shape[axis], size=count), axis)
        if values.dtype.kind == "f":  # repeated values would tie, and leave norms no variance
            values = numbers.normal(size=values.shape).astype(values.dtype)
        inputs[each["name"]] = values
    return inputs


def trials(sample):
    """For each: what it is, a function of a backend and values, the values, and if they move."""
    job = job_of(sample)
    weights = job.inference.read_weights()

    @cache
    def engine_on(backend):
        own = job_of(sample) if backend[0] == "reference" else job  # which builds every copy
        return own.start(get_backend(*backend), Console(silent=True)).trainer.engine

    @cache
    def model_on(backend):
        return dslc.load(copy.deepcopy(sample.open_spec), backend=backend[0], threads=backend[1])

    for batch in (None, *sample.batches):
        train = partial(trained, job, engine_on, batch, sample.evaluates)
        yield f"a step on {batch} rows" if batch else "training", train, weights, True
    for rows, length in zip(sample.batches, sample.lengths, strict=False):
        what = f"predicting {rows} rows" + (f" of length {length}" if length else "")
        yield what, partial(predicted, model_on), inputs_of(sample, rows, length), False


def nudged(weights, dtype, seed):
    numbers, step = np.random.default_rng(seed), NUDGE_ULPS * np.finfo(dtype).eps
    return {
        name: np.asarray(x * numbers.normal(1, step, x.shape), dtype) if x.dtype == dtype else x
        for name, x in weights.items()
    }


def with_nudged_line_search(dtype, seed):
    """It divides by differences of losses, whose last bits a nudge of the weights may not reach."""
    numbers, step = np.random.default_rng(seed), np.finfo(dtype).eps

    def trial(length, loss, *rest):
        return Trial(length, loss * numbers.normal(1, step), *rest)

    return mock.patch("dslc_runtime.training.lbfgs.Trial", trial)


def largest(values):
    return float(np.abs(values).max(initial=0))


def allowances(start, expected, others, dtype):
    """For each result, the largest difference that rounding explains."""
    moved = {name: largest(x) for name, x in expected.items()}
    floats = (moved[name] for name in start if start[name].dtype.kind == "f")
    typical = max(floats, default=1)
    allowed = {}
    for name, x in expected.items():
        scale = max(moved[name], 0.01 * typical, 1e-4)  # a gradient may be zero but for rounding
        noise = max(largest(x - other[name]) for other in others)
        resolution = 2 * np.finfo(dtype).eps * largest(x + start.get(name, 0))
        if not noise <= HOPELESS * scale + resolution:
            raise Inconclusive(f"{name} is too sensitive to rounding")
        allowed[name] = TOLERANCE[dtype] * scale + NOISE_FACTOR * noise + resolution
    return allowed


def interpreted(run, values):
    try:
        with np.errstate(all="ignore"):
            return Runner("reference")(run, values)
    except DivergedError as error:
        raise Inconclusive("it diverges") from error


def mismatches(run, values, moves, dtype, backends, may_be_refused):
    try:
        expected = interpreted(run, values)
    except DslcError as error:  # as one row is by a batch norm, or a length below a window's
        if may_be_refused:
            raise Inconclusive(str(error)) from error
        raise

    def after_nudge(seed):
        with with_nudged_line_search(dtype, seed):
            return interpreted(run, nudged(values, dtype, seed))

    def allowed_after(nudges):
        others = list(map(after_nudge, range(nudges)))
        return allowances(values if moves else {}, expected, others, dtype)

    allowed, errors = allowed_after(NUDGES), {}
    for label, backend in backends.items():
        results = backend(run, values)
        for name, x in expected.items():
            is_alike = results[name].shape == x.shape
            errors[name, label] = largest(results[name] - x) if is_alike else np.inf
    if not all(error <= allowed[name] for (name, _), error in errors.items()):
        allowed = allowed_after(NUDGES_IN_DOUBT)
    return [
        f"{name}, with {label}: {error:.2g} > {allowed[name]:.2g}"
        for (name, label), error in errors.items()
        if not error <= allowed[name]
    ]


def compare(sample, backends=KERNELS):
    """For each trial that rounding does not swamp, a line for each result that is wrong."""
    found, dtype = {}, sample.spec["model"]["dtype"]
    with mock.patch.dict(os.environ, DSLC_CHECKED=str(int(sample.checked))):
        for what, run, values, moves in trials(sample):
            is_extra = what != "training"
            with suppress(*[Inconclusive] * is_extra):
                found[what] = mismatches(run, values, moves, dtype, backends, is_extra)
    return found


def lines_of(found):
    return [f"{line}, in {what}" for what, lines in found.items() for line in lines]


def differences(sample, backends=KERNELS):
    return lines_of(compare(sample, backends))
