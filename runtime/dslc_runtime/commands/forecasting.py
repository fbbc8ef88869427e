"""`--forecast`, for the command, the Python API and an emitted project."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dslc_runtime.cluster import world
from dslc_runtime.console import Console
from dslc_runtime.data import Preprocessing, Split
from dslc_runtime.data.predictions import write_columns
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

Columns = dict[str, Array]


def check_forecast(preprocessing: Preprocessing, out: Path | None = None) -> None:
    if not (preprocessing.table and preprocessing.table.window):
        raise DslcError(
            "this model does not forecast, as it has no data.window; "
            "--init with --time and --horizon writes one that does"
        )
    if out is not None and out.suffix.lower() != ".csv":
        raise DslcError(f"--out {out}: a forecast is written as .csv")


def forecast(
    given: Split, preprocessing: Preprocessing, predict: Callable[[Split], Mapping[str, Array]]
) -> Columns:
    from dslc_runtime.data.forecasts import forecast_columns, latest_windows  # only series need it

    latest = latest_windows(given, preprocessing)
    return forecast_columns(predict(latest), latest, preprocessing)


def deliver_forecast(
    columns: Columns, out: Path | None, console: Console, fields: Mapping[str, Any]
) -> None:
    """Write it to `out`, or else print it."""
    fields = {**fields, "rows": len(next(iter(columns.values()))), "out": out and str(out)}
    if out is None and console.as_json:
        fields["forecast"] = {name: values.tolist() for name, values in columns.items()}
    elif world().leads:
        write_columns(columns, out)
    console.result(fields)
