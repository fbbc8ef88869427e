"""What a report shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dslc_runtime.engine import Array


@dataclass(frozen=True)
class LayerRow:
    name: str
    kind: str
    shape: Sequence[int | str]
    parameters: int


@dataclass(frozen=True)
class Evaluation:
    """One split's predictions: class indices if there are `class_names`, or else quantities."""

    split: str
    predicted: Array
    actual: Array
    train_actual: Array  # from which the baseline is taken
    class_names: Sequence[str] | None = None


@dataclass(frozen=True)
class Backtest:
    """Forecasts from one split's windows, each `[windows, horizon, columns]`."""

    split: str
    season: int
    actual: Array  # NaN where it does not count
    predicted: Array
    interval: Sequence[Array]  # its two ends, if the model gives them
    naive: Array
    scales: Array  # [windows, columns]: what MASE divides by
    drawn: Sequence[tuple[int, str, Array]]  # a window, its caption, and its history


@dataclass(frozen=True)
class Importances:
    split: str
    rows: int
    losses: Mapping[str, Mapping[str, float]]  # by column, how much worse each score gets


@dataclass(frozen=True)
class Report:
    """A curve of `history` is called "<split> <quantity>". Curves of one quantity share a chart."""

    name: str
    history: Mapping[str, Sequence[tuple[int, float]]]
    metrics: Mapping[str, Mapping[str, float | None]]
    layers: Sequence[LayerRow]
    evaluation: Evaluation | None = None
    model_svg: str | None = None
    notes: Sequence[str] = ()  # on the metrics
    backtest: Backtest | None = None  # in place of the evaluation
    importances: Importances | None = None
