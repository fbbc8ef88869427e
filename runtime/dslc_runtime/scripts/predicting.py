"""An emitted project's `predict.py`, as a command and as a module."""

import logging
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from dslc_runtime import commands, data, names, predictor
from dslc_runtime.commands.forecasting import check_forecast, deliver_forecast, forecast
from dslc_runtime.console import Console, run_command
from dslc_runtime.data import Preprocessing, Split
from dslc_runtime.data.predictions import predicted_labels, predicted_values
from dslc_runtime.engine import Array, Engine
from dslc_runtime.errors import DslcError
from dslc_runtime.execution.locking import Lock
from dslc_runtime.run_folder import RunFolder
from dslc_runtime.scripts.folder import ProjectFolder
from dslc_runtime.scripts.options import common_parser

PathLike = str | os.PathLike[str]


class Model:
    """Predicts as `dslc.Model` does. Nothing is read or compiled until it is needed."""

    def __init__(
        self,
        folder: PathLike,
        run: PathLike | None = None,
        weights: PathLike | None = None,
        threads: int | None = None,
    ) -> None:
        if threads is not None and threads < 1:
            raise DslcError(f"threads must be at least 1, not {threads}")
        self._folder, self._threads = ProjectFolder(Path(folder).absolute()), threads
        self._run = None if run is None else RunFolder(Path(run).absolute())
        self._weights = None if weights is None else Path(weights).absolute()
        self._serving = Lock()  # an engine serves one call at a time

    def predict(self, inputs: Any) -> Array:
        """The first output: in the target's own units, or else as the network gives it."""
        given = self._read(inputs)
        return predicted_values(self._first(given), self.preprocessing, given.series_scaling)

    def classify(self, inputs: Any) -> Array:
        """Each row's likeliest class, as the training data had it."""
        return predicted_labels(self._first(self._read(inputs)), self.preprocessing)

    def outputs(self, inputs: Any) -> dict[str, Array]:
        """Every output by name, as the network gives it."""
        return self.run_on(self._read(inputs))

    def forecast(self, history: Any) -> dict[str, Array]:
        """The columns that `--forecast` writes."""
        check_forecast(self.preprocessing)
        return forecast(self._read(history), self.preprocessing, self.run_on)

    def run_on(self, given: Split) -> dict[str, Array]:
        self._folder.project.require_entries(names.GIVEN, given)
        with self._serving.held(), self._folder.explaining_imports():
            return predictor.predict(self._engine, self._folder.project.model, given)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        carried = self._folder.preprocessing()
        return _refitted(carried, self._run.read_preprocessing()) if self._run else carried

    def _read(self, inputs: Any) -> Split:
        sources = data.sources_of(inputs, self.preprocessing)
        needed = self._folder.project.model.inputs
        with self._folder.explaining_imports():
            return data.read_inputs(self.preprocessing, sources, needed, keep=())

    def _first(self, given: Split) -> Array:
        return next(iter(self.run_on(given).values()))

    @cached_property
    def _engine(self) -> Engine:
        folder = self._folder
        file = self._weights or (self._run.weights_path() if self._run else folder.carried_weights)
        if file == folder.initial_weights and folder.project.model.weights:
            logging.getLogger("dslc").warning(
                "these weights are untrained; pass --run with a folder that train.py wrote, "
                "or pass that folder to load()"
            )
        engine = folder.engine(self._threads)
        for name, values in folder.project.read_weights(file).items():
            engine.bind(name, values)
        return engine


def _refitted(carried: Preprocessing, fitted: Preprocessing) -> Preprocessing:
    """What a run measured. What the first output holds is a fact of the project's programs."""
    if not (carried.target and fitted.target):
        return replace(fitted, target=None)
    target = replace(fitted.target, probabilities=carried.target.probabilities)
    return replace(fitted, target=target)


def main(path: Path) -> NoReturn:
    folder = ProjectFolder(path.absolute())
    plan = folder.project.model
    parser = common_parser(f"Predict with {plan.name}.")
    parser.add_argument("--input", nargs="+", action="extend", required=True, metavar="[NAME=]FILE")
    parser.add_argument("--out", type=Path, metavar="FILE", help=".csv, .npy or .npz")
    parser.add_argument("--run", type=Path, metavar="DIR", help="use the model in this run folder")
    parser.add_argument("--keep", action="append", metavar="COLUMN", help="copy it from the input")
    parser.add_argument("--forecast", action="store_true", help="predict what follows each series")
    arguments = parser.parse_args()

    def command(console: Console) -> None:
        model = Model(path, arguments.run, arguments.weights, arguments.threads)
        preprocessing = model.preprocessing
        sources = data.parse_input_arguments(arguments.input, preprocessing.inputs)
        commands.check_predictions_file(arguments.out, sources.values(), arguments.keep)
        if arguments.forecast:
            check_forecast(preprocessing, arguments.out)
        with folder.explaining_imports():
            given = data.read_inputs(preprocessing, sources, plan.inputs, arguments.keep)
        out, fields = arguments.out, {"name": plan.name}
        if arguments.forecast:
            deliver_forecast(forecast(given, preprocessing, model.run_on), out, console, fields)
        else:
            commands.deliver(model.run_on(given), given, preprocessing, out, console, fields)

    run_command(command, arguments.json, arguments.debug)
