"""From the command's arguments to the model that they name."""

import logging

from dslc.cli.arguments import Arguments
from dslc.driver.inference import Backend, Inference
from dslc.driver.job import Job
from dslc.driver.open_sizes import bind_example
from dslc.driver.opening import open_source
from dslc.driver.sources import Source, SpecSource
from dslc.ir import Graph
from dslc_runtime import names
from dslc_runtime.errors import DslcError, listed


def source_of(arguments: Arguments, resuming: bool = False) -> Source:
    overrides = arguments.set or ()
    return open_source(arguments.path, overrides, arguments.weights, arguments.dims, resuming)


def backend_of(arguments: Arguments) -> Backend:
    return Backend(arguments.backend or "cpu", arguments.threads, arguments.device)


def warn_if_untrained(source: Source, model: Inference) -> None:
    if isinstance(source, SpecSource) and source.is_untrained and model.network.parameters:
        message = "these weights are untrained; name a run folder, or pass --weights"
        logging.getLogger("dslc").warning(message)


def job_of(source: Source) -> Job | None:
    """The training that a spec describes. A run folder stands for its trained model."""
    if isinstance(source, SpecSource) and source.spec.training and not source.folder:
        return Job(source)
    return None


def graph_of(source: Source, program: str | None) -> Graph:
    """The first program whose name starts with `program`."""
    job = None if (program or "").startswith("predict") else job_of(source)
    model = job.inference if job else bind_example(source)
    predicting = names.predict_program(model.typical_rows)
    known = [*(job.builders(1) if job else ()), predicting]
    for name in known:
        if name.startswith(program or ""):
            return job.graph(name) if job and name != predicting else model.graph(name)
    raise DslcError(f"--program: there is no {program!r}; choose from {listed(known)}")
