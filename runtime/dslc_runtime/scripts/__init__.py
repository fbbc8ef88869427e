"""The `main` of an emitted project's `train.py` and `predict.py`."""

import argparse
import importlib
import json
import logging
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NoReturn

from dslc_runtime import commands, data, names, predictor, run_folder
from dslc_runtime.cluster import world
from dslc_runtime.console import Console, run_command
from dslc_runtime.data import Preprocessing, Request, Split
from dslc_runtime.data.feeding import check_indices, declared_rows
from dslc_runtime.engine import Array, Engine
from dslc_runtime.errors import DslcError
from dslc_runtime.plan import ModelPlan, Shape, Tensor, TrainingPlan
from dslc_runtime.run_folder import RunFolder
from dslc_runtime.scripts import editing
from dslc_runtime.storage.weights import fit_weights, read_weights
from dslc_runtime.training.run import Run

INITIAL_WEIGHTS = "initial.safetensors"
PREPROCESSING = "preprocessing.json"


@dataclass(frozen=True)
class Project:
    """What was compiled. Data may have any number of rows, but must come as it did then."""

    model: ModelPlan
    training: TrainingPlan | None
    data: Request | None
    why_not_parallel: str | None
    entries: Mapping[str, Mapping[str, Tensor]]  # of each split; of a row, where batched
    scaled: Sequence[str]  # the entries that the programs normalize
    metrics: Sequence[str]  # all that fit the target

    def read_weights(self, path: Path) -> dict[str, Array]:
        return fit_weights(read_weights(path), self.model.weights, self.model.aliases, path)

    def require_entries(self, split_name: str, split: Split) -> None:
        for name, entry in split.entries.items():
            for key, found in declared_rows(split_name, name, entry).items():
                compiled = self.entries.get(split_name, {}).get(key)
                if compiled and split_name == names.GIVEN:
                    compiled = self._opened(name, compiled, entry.shape)
                if found != compiled:
                    raise DslcError(
                        f"{name!r} of the {split_name} rows is {found}, but this project was "
                        f"emitted for {compiled}; emit it again for this data"
                    )
            if (entry.scaling is not None) != (name in self.scaled):
                raise DslcError(
                    f"{name!r} is not normalized as it was when this project was emitted; "
                    "emit it again for this data"
                )

    def _opened(self, name: str, compiled: Tensor, given: Shape) -> Tensor:
        """With the given input's value for each open size."""
        shape = list(compiled.shape)
        for entry, axis in chain.from_iterable(self.model.open_sizes.values()):
            if entry == name:
                shape[axis - len(given)] = given[axis]
        return replace(compiled, shape=tuple(shape))

    def edited(self, spec: editing.Spec) -> "Project":
        """With the settings that plan.py has now."""
        if not (self.training and self.data):
            editing.require_unedited({}, spec)
            return self
        training, request = editing.edited(self.training, self.data, spec, self.metrics)
        return replace(self, training=training, data=request)


def train(project: Project, spec: editing.Spec, folder: Path) -> NoReturn:
    parser = _parser(f"Train {project.model.name}.")
    parser.add_argument("--out", type=Path, metavar="DIR", help="the run folder")
    parser.add_argument("--resume", action="store_true", help="go on from its checkpoint")
    parser.add_argument("--data-root", type=Path, metavar="DIR", help="where the data is now")
    arguments = parser.parse_args()

    def command(console: Console) -> None:
        run = _start(_as_used(project, spec, folder, arguments), folder, arguments, console)
        result = commands.train(run, arguments.out, arguments.resume, console)
        console.result(result.fields(), result.lines())

    run_command(command, arguments.json, arguments.debug)


def predict(project: Project, spec: editing.Spec, folder: Path) -> NoReturn:
    parser = _parser(f"Predict with {project.model.name}.")
    parser.add_argument("--input", nargs="+", action="extend", required=True, metavar="[NAME=]FILE")
    parser.add_argument("--out", type=Path, metavar="FILE", help=".csv, .npy or .npz")
    parser.add_argument("--run", type=Path, metavar="DIR", help="use the model in this run folder")
    parser.add_argument("--keep", action="append", metavar="COLUMN", help="copy it from the input")
    arguments = parser.parse_args()

    def command(console: Console) -> None:
        project.edited(spec)  # which refuses what the kernels cannot follow
        stored = json.loads((folder / PREPROCESSING).read_bytes())
        preprocessing, weights = Preprocessing.from_json(stored), carried_weights(folder)
        if arguments.run:
            run = RunFolder(arguments.run)
            preprocessing = _refitted(preprocessing, run.read_preprocessing())
            weights = run.weights_path()
        weights = arguments.weights or weights
        if weights == folder / INITIAL_WEIGHTS and project.model.weights:
            message = "these weights are untrained; pass --run with a folder that train.py wrote"
            logging.getLogger("dslc").warning(message)

        sources = data.parse_input_arguments(arguments.input, preprocessing.inputs)
        commands.check_predictions_file(arguments.out, sources.values(), arguments.keep)
        given = data.read_inputs(preprocessing, sources, project.model.inputs, arguments.keep)
        project.require_entries(names.GIVEN, given)
        engine = engine_in(folder, arguments.threads)
        for name, values in project.read_weights(weights).items():
            engine.bind(name, values)
        outputs = predictor.predict(engine, project.model, given)
        fields = {"name": project.model.name}
        commands.deliver(outputs, given, preprocessing, arguments.out, console, fields)

    run_command(command, arguments.json, arguments.debug)


def _refitted(carried: Preprocessing, fitted: Preprocessing) -> Preprocessing:
    """What a run measured. What the first output holds is a fact of the project's programs."""
    if not (carried.target and fitted.target):
        return replace(fitted, target=None)
    target = replace(fitted.target, probabilities=carried.target.probabilities)
    return replace(fitted, target=target)


def carried_weights(folder: Path) -> Path:
    trained = folder / run_folder.WEIGHTS
    return trained if trained.exists() else folder / INITIAL_WEIGHTS


def engine_in(folder: Path, threads: int | None) -> Engine:
    """The engine of the `model.py` in a folder."""
    sys.path.insert(0, str(folder))
    engine: Engine = importlib.import_module("model").engine(threads or world().threads())
    return engine


def _as_used(
    project: Project, spec: editing.Spec, folder: Path, arguments: argparse.Namespace
) -> Project:
    """With plan.py's edits and the command's options, in the spec too, which the run records."""
    used = project.edited(spec)
    plan, request = used.training, used.data
    assert plan and request and project.training, "only a project that trains has a train.py"
    root = str(Path(arguments.data_root or request.settings.root).expanduser().absolute())
    request = replace(request, settings=replace(request.settings, root=root))
    if (spec := plan.spec)["schema_version"] > 0:
        spec = {**spec, "data": {**spec["data"], "root": root}}
        if arguments.weights or plan.seed != project.training.seed:  # a new seed draws no weights
            file = (arguments.weights or folder / INITIAL_WEIGHTS).absolute()
            spec["model"] = {**spec["model"], "weights": {"file": str(file), "skip": []}}
    return replace(used, training=replace(plan, spec=spec), data=request)


def _start(project: Project, folder: Path, arguments: argparse.Namespace, console: Console) -> Run:
    plan, request, ranks = project.training, project.data, world().size
    assert plan and request
    if ranks > 1 and project.why_not_parallel:
        raise DslcError(
            f"this model cannot be split by rows among {ranks} processes: "
            f"{project.why_not_parallel}; run it without a launcher"
        )

    began = time.perf_counter()
    stored = None
    if arguments.resume:
        out = commands.folder_to_resume(arguments.out, project.model.name, plan.has_default_folder)
        stored = run_folder.started_with(out)
    dataset = data.load(request, stored[0] if stored else None).conform(plan.shapes)
    for name, split in dataset.splits.items():
        project.require_entries(name, split)
        check_indices(split, plan.index_limits)
    seconds = time.perf_counter() - began

    engine = engine_in(folder, arguments.threads)
    read_weights = partial(project.read_weights, arguments.weights or folder / INITIAL_WEIGHTS)
    run = Run(engine, project.model.name, plan, dataset, read_weights, console)
    engine.prepare(*run.trainer.programs(), *run.final_programs())  # a lack shows before training
    run.seconds["data"] = seconds
    return run


def _parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description.replace("%", "%%"), allow_abbrev=False)
    parser.add_argument("--weights", type=Path, metavar="FILE", help="a safetensors file")
    parser.add_argument("--threads", type=_count, metavar="N")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--debug", action="store_true", help="show a traceback with an error")
    return parser


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, and not {text!r}")
    return int(text)
