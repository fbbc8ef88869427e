"""An emitted project's self-test: its kernels against what the reference interpreter recorded."""

from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

import numpy as np

from dslc_runtime import names
from dslc_runtime.console import Console, run_command
from dslc_runtime.engine import Array, Call, Engine
from dslc_runtime.errors import DslcError
from dslc_runtime.scripts.folder import ProjectFolder
from dslc_runtime.storage.files import read_tensors

RECORD = "selftest.safetensors"
RUNS = 3  # of a step, so that the later losses depend on the backward pass and the update
MOST_VALUES = 1000  # kept of each output
TOLERANCE = 2e-3  # of an output's largest value


def observe(engine: Engine, program: Call, state: Mapping[str, Array]) -> dict[str, Array]:
    """What a program returns from this state."""
    for name, values in state.items():
        engine.write(name, values)
    runs = [engine.run(program) for _ in range(1 if program.name == "predict" else RUNS)]
    return {name: np.stack([run[name].ravel()[:MOST_VALUES] for run in runs]) for name in runs[0]}


def key(program: Call, role: str, name: str) -> str:
    """Where the record keeps a program's "size", "input" or "output"."""
    return f"{program.name}/{role}/{name}"


def _recorded(record: Mapping[str, Array], program: str, role: str) -> dict[str, Array]:
    start = key(Call(program), role, "")
    return {name.removeprefix(start): x for name, x in record.items() if name.startswith(start)}


def main(path: Path) -> NoReturn:
    def command(console: Console) -> None:
        folder = ProjectFolder(path.absolute())
        record = read_tensors(path / RECORD, "emit the project again")
        engine, weights = folder.engine(None), folder.project.read_weights(folder.carried_weights)
        for program in dict.fromkeys(name.partition("/")[0] for name in sorted(record)):
            sizes = _recorded(record, program, "size")
            call = Call(program, tuple((name, int(value)) for name, value in sizes.items()))
            state, title = weights | _recorded(record, program, "input"), names.with_rows(call)
            for name, found in observe(engine, call, state).items():
                _compare(found, record[key(call, "output", name)], f"{name} of {title}")
            console.line(f"OK {title}")

    run_command(command, as_json=False, debug=False)


def _compare(found: Array, recorded: Array, what: str) -> None:
    found, recorded = found.astype(np.float64), recorded.astype(np.float64)
    margin = TOLERANCE * np.abs(recorded[np.isfinite(recorded)]).max(initial=1e-3)
    wrong = ~np.isclose(found, recorded, rtol=0, atol=margin, equal_nan=True)
    if wrong.any():
        raise DslcError(f"{what} is {found[wrong][0]:g}, but {recorded[wrong][0]:g} was recorded")
