"""Opening what the user names as a model: a spec, a run folder or an ONNX file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

from dslc.driver.inference import Inference
from dslc.driver.memory import require_room
from dslc.driver.weights import read_weights_file
from dslc.options import Problem
from dslc.spec import Model, Spec, load_spec
from dslc.training.answers import answered
from dslc.training.objective import Objective
from dslc_runtime import data, run_folder
from dslc_runtime.data import Dataset, Preprocessing, Request, Settings, Split
from dslc_runtime.data.loading import SettingsError
from dslc_runtime.data.request import BATCH, TARGET
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError
from dslc_runtime.plan import Tensor
from dslc_runtime.run_folder import RunFolder
from dslc_runtime.weights import fit_weights

ModelLike = str | os.PathLike[str] | Mapping[str, Any]


class Source(Protocol):
    """A model, some of whose sizes may be left for its inputs to decide."""

    @property
    def preprocessing(self) -> Preprocessing: ...

    @property
    def inputs(self) -> Sequence[str]:
        """Those that reach the outputs."""

    @property
    def static_inputs(self) -> Sequence[str]:
        """Those whose values decide shapes, so that `bind` compiles them in."""

    def bind(self, given: Split | None = None) -> Inference: ...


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
        return SpecSource(load_spec(model, overrides), weights)
    folder = RunFolder(Path(model))
    fitted = folder.read_preprocessing()
    spec = load_spec(folder.path / run_folder.SPEC, overrides)
    sizes = {name: spec.dims.get(name, size) for name, size in fitted.sizes.items()}
    fitted = replace(fitted, sizes=sizes)  # `--dim` may ask for a longer series, or another graph
    if not resuming:
        weights = weights or folder.weights_path()
    elif folder.has(run_folder.CHECKPOINT):  # so the file that it started from may be gone
        weights = folder.path / run_folder.CHECKPOINT
    return SpecSource(spec, weights, fitted, folder)


@dataclass(frozen=True, eq=False)
class SpecSource:
    spec: Spec
    weights: Path | Mapping[str, Array] | None = None  # in place of the spec's initial values
    fitted: Preprocessing | None = None  # in place of what the spec's data would give
    folder: RunFolder | None = None  # that it was read from
    splits: Mapping[str, Any] = field(default_factory=dict)  # in place of the spec's own

    @cached_property
    def objective(self) -> Objective:
        spec, training = self.spec, self.spec.training
        metrics = list(training.metrics) if training else []
        monitor = None
        if training and training.early_stopping and training.early_stopping.monitor != "loss":
            metrics.append(monitor := training.early_stopping.monitor)
        defined = {*spec.wiring.inputs, *(step.name for step in spec.wiring.steps)}
        entries = [TARGET] if spec.version == 0 else []
        return Objective(spec.losses, metrics, spec.outputs[0], defined, entries, monitor)

    @cached_property
    def request(self) -> Request:
        spec = self.spec
        settings = spec.data.to_runtime() if spec.data else Settings()
        root = (spec.folder / Path(settings.root).expanduser()).absolute()
        with spec.locating():
            needs = self.objective.needs()
        return Request(
            inputs=[each.to_runtime(spec.dims, spec.dtype.name) for each in spec.inputs],
            settings=replace(settings, root=str(root), **self.splits),
            needs=needs,
            dtype=spec.dtype.name,
            seed=spec.training.seed if spec.training else 0,
        )

    @property
    def has_data(self) -> bool:
        return self.request.settings.train is not None

    @cached_property
    def dataset(self) -> Dataset:
        try:
            return data.load(self.request, Path(), self.fitted)
        except SettingsError as error:
            raise self.spec.document.error(Problem(*fault) for fault in error.faults) from None

    @cached_property
    def preprocessing(self) -> Preprocessing:
        if self.fitted:
            return self.fitted
        if self.has_data:
            return self.dataset.preprocessing
        return Preprocessing.unfitted(self.request.inputs)

    @property
    def inputs(self) -> list[str]:
        needed = self.spec.wiring.needed_for(self.spec.outputs)
        return [name for name in self.spec.wiring.inputs if name in needed]

    @property
    def static_inputs(self) -> Sequence[str]:
        return ()

    def bind(self, given: Split | None = None) -> Inference:
        sizes = self._bound_sizes
        if self.spec.batch == "all" and (rows := given or self._training_rows):
            sizes[BATCH] = len(rows)
        for declared in self.request.inputs:
            if given and declared.name in given.entries:
                found = zip(declared.shape, given.entries[declared.name].values.shape, strict=True)
                sizes |= {name: n for name, n in found if isinstance(name, str) and name != BATCH}
        model, preprocessing = Model(self.spec, sizes), self.preprocessing
        target = preprocessing.target
        target = target and answered(target, self.objective, model.values)
        return Inference(
            network=model,
            preprocessing=replace(preprocessing, target=target),
            inputs=self.inputs,
            outputs=self.spec.outputs,
            batch=None if self.spec.batch == "all" else self.spec.batch,
            index_limits=model.index_limits,
            read_weights=partial(self._read_weights, model),
            aliases=model.aliases,
            tf32=self.spec.tf32,
        )

    def filled_in(self) -> dict[str, Any]:
        """The spec as a run stores it, with paths that hold wherever the run's folder goes."""
        filled = self.spec.filled_in(self._bound_sizes)
        if self.spec.version == 0:
            return filled
        for each in filled["inputs"]:
            prepared = self.preprocessing.inputs[each["name"]]
            is_table = prepared.columns and prepared.declared.holds_floats
            each.setdefault("normalize", "standard" if is_table else "none")
        if "data" in filled:
            filled["data"]["root"] = self.request.settings.root
            if (target := self.preprocessing.target) and target.kind == "values":
                filled["data"].setdefault("target_transform", target.transform)
        if isinstance(self.weights, Path) and not self._is_resumed:
            filled["model"]["weights"] = {"file": str(self.weights.absolute()), "skip": []}
        elif self.spec.weights:
            file = self.spec.folder / self.spec.weights.file
            filled["model"]["weights"]["file"] = str(file.absolute())
        return filled

    @property
    def is_untrained(self) -> bool:
        """Whether some parameters have only been drawn. Version 0 draws them as it is told to."""
        whole = self.weights or (self.spec.weights and not self.spec.weights.skip)
        return not whole and self.spec.version > 0

    @property
    def _is_resumed(self) -> bool:
        return self.folder is not None and self.weights == self.folder.path / run_folder.CHECKPOINT

    @property
    def _training_rows(self) -> Split | None:
        """Unless the model has been fitted already, and needs its data no more."""
        return self.dataset.splits["train"] if self.has_data and not self.fitted else None

    @property
    def _bound_sizes(self) -> dict[str, int]:
        """What the data says, where `model.dims` does not."""
        sizes = self.preprocessing.sizes
        return {name: size for name, size in sizes.items() if name not in self.spec.dims}

    def _read_weights(self, model: Model) -> dict[str, Array]:
        if isinstance(self.weights, Mapping):
            return dict(self.weights)
        tensors = {each.name: Tensor(each.shape, each.dtype.name) for each in model.parameters}
        require_room(sum(tensor.bytes for tensor in tensors.values()), "the parameters")
        file = self.weights or (self.spec.weights and self.spec.folder / self.spec.weights.file)
        if not file:
            return model.initial_values(self.request.seed)
        skipped = () if self.weights else model.skipped  # `skip` goes with the spec's own file
        fresh = model.initial_values(self.request.seed, only=skipped)
        return fresh | fit_weights(read_weights_file(file), tensors, model.aliases, file, skipped)
