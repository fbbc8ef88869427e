"""Opening what the user names as a model: a spec, a run folder or an ONNX file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dslc.driver.job import Job
from dslc.driver.sources import Source, SpecSource
from dslc.spec import Spec, read_spec
from dslc_runtime import run_folder
from dslc_runtime.cluster import world
from dslc_runtime.data import Preprocessing
from dslc_runtime.errors import DslcError
from dslc_runtime.problems import SpecError, within
from dslc_runtime.run_folder import RunFolder
from dslc_runtime.training.resuming import cannot_resume, changes

ModelLike = str | os.PathLike[str] | Mapping[str, Any]


def open_source(
    model: ModelLike,
    overrides: Sequence[str] = (),
    weights: Path | None = None,
    dims: Mapping[str, int] | None = None,
    resuming: bool = False,
) -> Source:
    """A run folder stands for its trained model, unless we are `resuming` the run itself."""
    if not isinstance(model, Mapping) and Path(model).suffix.lower() == ".onnx":
        from dslc.driver.onnx_source import open_onnx

        return open_onnx(Path(model), overrides, weights, dims or {})
    if not isinstance(model, Mapping) and Path(model).suffix == ".safetensors":
        raise DslcError(f"{model} holds only weights; name its run folder, or a spec and --weights")
    overrides = [*overrides, *(f"model.dims.{name}={n}" for name, n in (dims or {}).items())]
    if isinstance(model, Mapping) or not Path(model).is_dir():
        return _sound(SpecSource(read_spec(model, overrides), weights))
    folder = RunFolder(Path(model))
    fitted = folder.read_preprocessing()
    spec = read_spec(folder.path / run_folder.SPEC, overrides, is_stored=True)
    fitted = _with_dims(fitted, spec)
    if not resuming:
        weights = weights or folder.weights_path()
    elif folder.has(run_folder.CHECKPOINT):  # so the file that it started from may be gone
        weights = folder.path / run_folder.CHECKPOINT
    return _sound(SpecSource(spec, weights, fitted, folder))


def job_for(source: SpecSource, resume: bool, folder: RunFolder | None) -> Job:
    """A run that resumes prepares its data as it did at its start, whatever a new one would do."""
    stored = run_folder.started_with(folder) if resume else None
    with world().agreeing():
        if stored is None:
            return Job(source)
        fitted, started = stored
        try:
            return Job(replace(source, fitted=_with_dims(fitted, source.spec)))
        except Exception as error:
            # What was fitted for another spec may fail in any way, and the change is the cause.
            stated = changes(source.spec.filled_in({}), started)
            if changed := [path for path, now in stated if now is not None]:
                raise cannot_resume(folder.path if folder else Path(), changed) from error
            raise


def _with_dims(fitted: Preprocessing, spec: Spec) -> Preprocessing:
    """`--dim` may ask for a longer series, or another graph."""
    return replace(fitted, sizes={name: spec.dims.get(name, n) for name, n in fitted.sizes.items()})


def _sound(source: SpecSource) -> SpecSource:
    """A faulty spec is refused together with whatever else is wrong in its layers and its data."""
    spec = source.spec
    if not spec.problems:
        return source
    problems = [*spec.problems, *source.layer_problems()]
    try:
        with within():
            if spec.data and source.has_data and not source.folder:
                job = Job(source)
                if spec.weights:
                    job.inference.read_weights()
    except SpecError as error:
        problems += error.problems
    raise spec.document.error(problems)
