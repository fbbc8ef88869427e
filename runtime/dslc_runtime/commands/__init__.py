"""What the `dslc` command and an emitted project's scripts have in common."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dslc_runtime.cluster import world
from dslc_runtime.console import Console
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError
from dslc_runtime.run_folder import RunFolder

if TYPE_CHECKING:
    from dslc_runtime.data import Preprocessing, Split
    from dslc_runtime.training.result import Result
    from dslc_runtime.training.run import Run


def folder_to_resume(out: Path | None, name: str, has_default: bool) -> RunFolder | None:
    """Only the leader has one."""
    if out is None and not has_default:
        raise DslcError("--resume needs --out, since this spec's runs have no folder without it")
    if not world().leads:
        return None
    return RunFolder.latest(name) if out is None else RunFolder(out)


def train(run: "Run", out: Path | None, resume: bool, console: Console) -> "Result":
    """Train in the folder that `--out` names, or else in the default one."""
    folder = None
    if resume:
        folder = folder_to_resume(out, run.name, run.has_default_folder)
    elif world().leads and out is not None:
        folder = RunFolder(out)
    elif world().leads and run.has_default_folder:
        folder = RunFolder.new(run.name)
    result = run.train(folder, resume)
    if folder:
        console.note(f"saved to {folder.path}")
    return result


def check_predictions_file(
    out: Path | None, inputs: Iterable[Path], keep: Sequence[str] | None
) -> None:
    """Refuse now what would be refused once the predictions are made."""
    from dslc_runtime.data.predictions import PREDICTION_SUFFIXES

    if out is not None and out.suffix.lower() not in PREDICTION_SUFFIXES:
        raise DslcError(f"--out {out}: predictions are written as {', '.join(PREDICTION_SUFFIXES)}")
    if out is not None and keep and out.suffix.lower() != ".csv":
        raise DslcError(f"--out {out} has no columns for --keep to add to; write a .csv file")
    if out is not None and not out.parent.is_dir():
        raise DslcError(f"--out {out}: there is no folder {out.parent}")
    if out is not None and out.resolve() in (path.resolve() for path in inputs):
        raise DslcError(f"--out {out} would replace the input; choose another file")


def deliver(
    outputs: Mapping[str, Array],
    given: "Split",
    preprocessing: "Preprocessing",
    out: Path | None,
    console: Console,
    fields: Mapping[str, Any],
) -> None:
    """Write predictions to `out`, or else print them."""
    from dslc_runtime.data import decode_predictions, write_predictions

    fields = {**fields, "rows": len(given), "out": out and str(out)}
    scaling = given.series_scaling
    if out is None and console.as_json:
        first = next(iter(outputs.values()))
        fields["predictions"] = decode_predictions(first, preprocessing, scaling).tolist()
        if given.labels:
            fields["columns"] = {name: values.tolist() for name, values in given.labels.items()}
    elif world().leads:
        write_predictions(outputs, preprocessing, out, given.labels, scaling)
    console.result(fields)
