"""From the command's arguments to the model that they name."""

from argparse import Namespace

from dslc.driver.inference import Backend
from dslc.driver.job import Job
from dslc.driver.sources import Source, SpecSource, open_source
from dslc.ir import Graph
from dslc.options import did_you_mean
from dslc_runtime import names
from dslc_runtime.errors import DslcError


def source_of(arguments: Namespace) -> Source:
    return open_source(arguments.path, arguments.set, arguments.weights, dict(arguments.dim))


def backend_of(arguments: Namespace) -> Backend:
    return Backend(arguments.backend or "cpu", arguments.threads)


def job_of(source: Source) -> Job | None:
    """The training that a spec describes. A run folder stands for its trained model."""
    trains = isinstance(source, SpecSource) and source.spec.training and not source.folder
    return Job(source) if trains and isinstance(source, SpecSource) else None


def graph_of(source: Source, program: str | None) -> Graph:
    """The first program whose name starts with `program`."""
    job = None if (program or "").startswith("predict") else job_of(source)
    model = job.inference if job else source.bind()
    predicting = names.predict_program(model.typical_rows)
    known = [*(job.builders(1) if job else ()), predicting]
    for name in known:
        if name.startswith(program or ""):
            return job.graph(name) if job and name != predicting else model.graph(name)
    raise DslcError(f"--program: there is no {program!r}{did_you_mean('', known)}")
