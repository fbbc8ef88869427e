"""A spec once read. Every version of the language lowers to this."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from dslc.layers.wiring import Wiring
from dslc.options import JsonPath, Name, OptionError, Options, Problem, SpecError
from dslc.spec.data import DataSpec, InputSpec
from dslc.spec.document import Document
from dslc.training import Loss, Optimizer, Training
from dslc_runtime.data.request import BATCH


class Weights(Options):
    """Parameters to start from."""

    file: Name = Field(description="A safetensors or ONNX file, relative to the spec's folder.")
    skip: list[Name] = Field([], description="Layers that are initialised afresh.")


@dataclass(frozen=True, kw_only=True)
class Spec:
    version: int
    name: str
    batch: int | Literal["all"]
    dtype: np.dtype[Any]
    dims: Mapping[str, int]
    tf32: bool
    weights: Weights | None
    inputs: Sequence[InputSpec]
    wiring: Wiring
    outputs: Sequence[str]
    losses: Sequence[Loss]
    optimizers: Sequence[Optimizer]
    training: Training | None
    data: DataSpec | None

    source: Options  # as validated, in its own version
    document: Document

    @property
    def folder(self) -> Path:
        """Where the spec's relative paths start."""
        return self.document.file.parent if self.document.file else Path()

    def error(self, path: JsonPath, message: str) -> SpecError:
        return self.document.error([Problem(path, message)])

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Give file and line to errors whose paths start at the spec's root."""
        try:
            yield
        except OptionError as error:
            raise self.error(error.path, str(error)) from None
        except SpecError as error:
            raise self.document.error(error.problems) from None

    def filled_in(self, sizes: Mapping[str, int]) -> dict[str, Any]:
        """The spec as JSON in its own version, with its defaults and the sizes that data bound."""
        filled = self.source.model_dump(mode="json", exclude_none=True)
        if "dims" in filled["model"]:
            filled["model"]["dims"] |= {name: n for name, n in sizes.items() if name != BATCH}
        for key in ("loss", "optimizer"):
            if isinstance(filled.get(key), list) and len(filled[key]) == 1:
                filled[key] = filled[key][0]
        return filled
