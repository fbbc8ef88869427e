"""Going down the path as far as the first step, to find all that is wrong."""

from dslc.backends import Backend
from dslc.driver.inference import Inference
from dslc.driver.job import Job, bind_all
from dslc.driver.source import Source
from dslc.driver.spec_source import SpecSource
from dslc_runtime.problems import SpecError, within


def check(source: Source, backend: Backend) -> tuple[Inference, Job | None]:
    """`--check`: raises whatever a run would, and compiles nothing."""
    model, job = bind_all(source)
    if job:
        for call in job.calls():
            job.graph(call)
        job.require_backend(backend)
    model.read_weights()
    backend.require_available(model.build)
    return model, job


def refusal(source: SpecSource) -> SpecError:
    """A faulty spec's problems, with whatever else is wrong in its layers and its data."""
    spec = source.spec
    problems = [*spec.problems, *source.layer_problems()]
    try:
        with within():
            if spec.data and source.has_data and not source.folder:
                job = Job(source)
                if spec.weights:
                    job.inference.read_weights()
    except SpecError as error:
        problems += error.problems
    return spec.document.error(problems)
