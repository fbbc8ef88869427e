"""What an emitted project was compiled for, as its `compiled.py` spells it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from dslc_runtime import names
from dslc_runtime.data import Request, Split
from dslc_runtime.data.feeding import declared_rows
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError
from dslc_runtime.plan import ModelPlan, Shape, Tensor, TrainingPlan
from dslc_runtime.storage.weights import fit_weights, read_weights

if TYPE_CHECKING:
    from dslc_runtime.training.initializers import Draw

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
    # How each random weight is drawn, or None where a plug-in draws it. None if all were given.
    draws: "Mapping[str, Draw | None] | None" = None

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
