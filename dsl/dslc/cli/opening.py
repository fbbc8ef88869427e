"""From the command's arguments to the model that they name."""

import logging
from collections.abc import Callable
from typing import TypeVar

from dslc.backends import DEFAULT, Backend, get_backend
from dslc.cli.arguments import Arguments
from dslc.driver.inference import Inference
from dslc.driver.job import Job
from dslc.driver.open_sizes import bind_example
from dslc.driver.opening import open_source
from dslc.driver.sources import Source, SpecSource
from dslc.ir import Graph
from dslc.sizes import specialize
from dslc_runtime import names
from dslc_runtime.errors import DslcError, listed

T = TypeVar("T")


def source_of(arguments: Arguments, resuming: bool = False) -> Source:
    overrides = arguments.set or ()
    return open_source(arguments.path, overrides, arguments.weights, arguments.dims, resuming)


def backend_of(arguments: Arguments) -> Backend:
    return get_backend(arguments.backend or DEFAULT, arguments.threads, arguments.device)


def warn_if_untrained(source: Source, model: Inference) -> None:
    if isinstance(source, SpecSource) and source.is_untrained and model.network.parameters:
        message = "these weights are untrained; name a run folder, or pass --weights"
        logging.getLogger("dslc").warning(message)


def job_of(source: Source) -> Job | None:
    """The training that a spec describes. A run folder stands for its trained model."""
    if isinstance(source, SpecSource) and source.spec.training and not source.folder:
        return Job(source)
    return None


def shown(source: Source, program: str | None, show: Callable[[Graph], T]) -> T:
    """The first program whose name starts with `program`. As in `step_32`, it may fix the rows.

    `show` has the program's sizes in hand, as the passes need.
    """
    program = program or ""
    job = None if program.startswith("predict") else job_of(source)
    model = job.inference if job else bind_example(source)
    predicting = model.call(model.typical_rows)
    known = [*(job.calls() if job else ()), predicting]
    for call in known:
        if names.with_rows(call).startswith(program):
            break
    else:
        choices = dict.fromkeys(call.name for call in known)
        raise DslcError(f"--program: there is no {program!r}; choose from {listed(choices)}")
    build = job.build if job and call != predicting else model.build
    fixed = not call.name.startswith(program)
    return specialize(lambda: show(build(call.name)), dict(call.sizes), fixed).value
