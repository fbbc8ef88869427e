"""An emitted project on disk. Its files are loaded by their paths, so `sys.modules` gains no
`model` or `plan` that could be mistaken for those of a program that imports it."""

import json
import runpy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from dslc_runtime import run_folder
from dslc_runtime.cluster import world
from dslc_runtime.data import Preprocessing
from dslc_runtime.engine import Engine
from dslc_runtime.errors import DslcError
from dslc_runtime.execution.importing import import_model
from dslc_runtime.scripts.project import INITIAL_WEIGHTS, PREPROCESSING, Project

# Each package that only some data needs, with the extra of a project that installs it.
EXTRAS = {"bs4": "encodings", "duckdb": "parquet", "ml_dtypes": "bfloat16", "PIL": "images"}


@dataclass(frozen=True)
class ProjectFolder:
    path: Path

    @cached_property
    def project(self) -> Project:
        project: Project = runpy.run_path(str(self.path / "compiled.py"))["PROJECT"]
        return project

    def settings(self) -> Any:
        try:
            return runpy.run_path(str(self.path / "plan.py"))["SETTINGS"]
        except Exception as error:
            raise DslcError(
                f"plan.py gives no SETTINGS: {type(error).__name__}: {error}"
            ) from error

    def preprocessing(self) -> Preprocessing:
        return Preprocessing.from_json(json.loads((self.path / PREPROCESSING).read_bytes()))

    @property
    def initial_weights(self) -> Path:
        return self.path / INITIAL_WEIGHTS

    @property
    def carried_weights(self) -> Path:
        trained = self.path / run_folder.WEIGHTS
        return trained if trained.exists() else self.initial_weights

    def engine(self, threads: int | None) -> Engine:
        model, kernels = (
            SourceFileLoader(name, str(self.path / f"{name}.py")).get_code(name)
            for name in ("model", "kernels")
        )
        assert model and kernels
        module = import_model(model, kernels, self.path / "model.py")
        engine: Engine = module.engine(threads or world().threads())
        return engine

    @contextmanager
    def explaining_imports(self) -> Iterator[None]:
        """A project has only what the data that it was emitted for needs."""
        try:
            yield
        except ModuleNotFoundError as error:
            package = (error.name or "").partition(".")[0]
            if package == "dslc_runtime":
                raise DslcError(
                    f"this project was emitted for another kind of data, and has no {error.name}; "
                    "emit it again for this data"
                ) from error
            extra = f"[{EXTRAS[package]}]" if package in EXTRAS else ""
            raise DslcError(
                f"this needs the package {package}; run `pip install '{self.path}{extra}'`"
            ) from error
