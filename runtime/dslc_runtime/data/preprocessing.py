"""What was learnt from the training rows. It is stored with the model, and applied to new rows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from dslc_runtime.data.request import Input, Settings
from dslc_runtime.data.scaling import feature_axis, fixed_scaling
from dslc_runtime.data.split import Scaling
from dslc_runtime.data.target import Target
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError
from dslc_runtime.problems import Findings


@dataclass(frozen=True)
class Column:
    """How a table's column becomes features. `kind` is a column type, or "vocabulary"."""

    name: str
    kind: str
    values: Sequence[str] = ()  # of a category or a vocabulary
    fill: Sequence[float] = ()  # the features of a gap in numbers or dates
    wide: bool = False  # whether float32 would blur its values
    date_format: str | None = None  # settles dates that a new file leaves in doubt


@dataclass(frozen=True)
class PreparedInput:
    """`mean` and `scale` are nested lists, in the data's own units."""

    declared: Input
    dtype: str  # in which new rows are handed over, before they are scaled
    mean: Any = None
    scale: Any = None
    columns: Sequence[Column] = ()
    white: float = 1.0  # the value of an image file's brightest pixel

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "PreparedInput":
        columns = [Column(**column) for column in stored["columns"]]
        return cls(**{**stored, "declared": Input(**stored["declared"]), "columns": columns})


@dataclass(frozen=True)
class Preprocessing:
    inputs: Mapping[str, PreparedInput]
    sizes: Mapping[str, int] = field(default_factory=dict)
    target: Target | None = None
    alphabet: str | None = None
    table: Settings | None = None  # how tables are read, without the sources
    time_format: str | None = None  # settles times that a new file leaves in doubt

    @classmethod
    def unfitted(cls, inputs: Sequence[Input]) -> "Preprocessing":
        """For a model that has seen no data, where only a fixed `normalize` can apply."""
        prepared = {}
        with Findings() as findings:
            for index, each in enumerate(inputs):
                with findings.within("inputs", index, "normalize"):
                    prepared[each.name] = _unfitted(each)
        return cls(prepared)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Preprocessing":
        return cls(
            {name: PreparedInput.from_json(each) for name, each in stored["inputs"].items()},
            stored["sizes"],
            stored["target"] and Target(**stored["target"]),
            stored["alphabet"],
            stored["table"] and Settings(**stored["table"]),
            stored["time_format"],
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def target_kind(self) -> str | None:
        return self.target.kind if self.target else None

    @property
    def class_names(self) -> list[str] | None:
        if self.target is None or self.target.kind == "values":
            return None
        return list(self.target.names or map(str, range(self.target.count)))

    def restore_target(self, seen: Array) -> Array:
        """Map targets or predictions from the network's units back to the target's own."""
        return self.target.restored(seen) if self.target else np.asarray(seen, np.float64)

    def scaling(self, name: str) -> Scaling | None:
        prepared = self.inputs[name]
        if prepared.mean is None:
            return None
        return Scaling(np.array(prepared.mean, np.float64), np.array(prepared.scale, np.float64))

    def predict_dtype(self, name: str) -> np.dtype[Any]:
        return np.dtype(self.inputs[name].dtype)

    def categories(self) -> dict[str, list[dict[str, Any]]]:
        """For each input that a table feeds, its columns in the order of their features."""
        return {
            name: [asdict(column) for column in prepared.columns]
            for name, prepared in self.inputs.items()
            if prepared.columns
        }


def _unfitted(declared: Input) -> PreparedInput:
    method = declared.normalize
    if method in (None, "none"):
        return PreparedInput(declared, declared.dtype)
    if not isinstance(method, Mapping):
        raise DslcError(
            f"`{method}` needs training data to measure; "
            'add `data`, or write it as {"mean": …, "std": …}'
        )
    given = max(np.size(method["mean"]), np.size(method["std"]))
    shape = tuple(size if isinstance(size, int) else given for size in declared.shape)
    scaling = fixed_scaling(method, shape, feature_axis(len(shape)))
    return PreparedInput(declared, declared.dtype, scaling.mean.tolist(), scaling.scale.tolist())
