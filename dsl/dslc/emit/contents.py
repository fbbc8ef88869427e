"""All that goes into an emitted project, whatever its language."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from dslc.ir import Graph
from dslc_runtime import run_folder, scripts
from dslc_runtime.data import Dataset, Preprocessing
from dslc_runtime.engine import Array, Call
from dslc_runtime.scripts import selftest
from dslc_runtime.storage.files import json_text, tensor_bytes


@dataclass(frozen=True)
class Contents:
    project: scripts.Project
    build: Callable[[str], Graph]  # a program by its name
    build_on_batches: Callable[[str], Graph]  # the same, but its caller gathers the rows
    calls: Sequence[Call]  # the project must make these, and all that are like them
    tf32: bool
    preprocessing: Preprocessing
    weights: Mapping[str, Array] | None  # None until the project has trained
    initial_weights: Mapping[str, Array] | None  # None if it does not train, as is `dataset`
    dataset: Dataset | None
    selftest: Callable[[], Mapping[str, Array]]  # runs the interpreter on made-up rows

    def data_files(self) -> dict[str, bytes]:
        """The files that the runtime's scripts read."""
        tensors = {
            scripts.INITIAL_WEIGHTS: self.initial_weights,
            run_folder.WEIGHTS: self.weights,
            selftest.RECORD: self.selftest(),
        }
        files = {name: tensor_bytes(each) for name, each in tensors.items() if each is not None}
        return files | {scripts.PREPROCESSING: json_text(self.preprocessing.to_json()).encode()}
