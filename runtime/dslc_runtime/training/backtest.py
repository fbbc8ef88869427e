"""A trained model's forecasts on held-out windows, gathered for the report."""

from collections.abc import Iterator

import numpy as np

from dslc_runtime import names
from dslc_runtime.data import Dataset
from dslc_runtime.data.framing import BOUNDS
from dslc_runtime.data.history import History
from dslc_runtime.data.request import SPLITS
from dslc_runtime.engine import Array
from dslc_runtime.report import Backtest
from dslc_runtime.training.evaluation import Evaluator

_MOST_VALUES = 1 << 20
_MOST_DRAWN = 6


def backtest(evaluator: Evaluator, dataset: Dataset) -> Backtest | None:
    """On the last split. Of very many windows, batches are taken at even distances."""
    name = [each for each in SPLITS if each in dataset.splits][-1]
    split, preprocessing = dataset.splits[name], dataset.preprocessing
    if (history := split.history) is None or preprocessing.target_kind != "values":
        return None
    horizon, columns = history.framing.horizon, history.values.shape[1]
    stride = -(-len(split) * horizon * columns // _MOST_VALUES)
    batches, results = zip(*evaluator.batches(name, slice(None, None, stride)), strict=True)
    if names.PREDICTION not in results[0]:
        return None
    rows = np.concatenate(batches)
    origins = history.origins[rows]
    by_series = split.series_scaling and split.series_scaling.of_rows(rows)

    def joined(output: str) -> Array:
        return np.concatenate([each[output] for each in results]).reshape(len(rows), horizon, -1)

    def restored(output: str) -> Array:
        return preprocessing.restore_target(joined(output), by_series)

    actual = history.values[origins[:, None] + np.arange(horizon)]
    if names.COUNTED in results[0]:
        counted = np.concatenate([each[names.COUNTED] for each in results])
        counted = counted.reshape(len(rows), horizon if counted[0].size >= horizon else 1, -1)
        actual = np.where(counted, actual, np.nan)
    bounds = [names.output(each) for each in BOUNDS]
    return Backtest(
        split=name,
        season=history.framing.season,
        actual=actual,
        predicted=restored(names.PREDICTION),
        interval=list(map(restored, bounds)) if results[0].keys() >= set(bounds) else [],
        naive=history.seasonal_naive(origins),
        scales=history.seasonal_errors(origins),
        drawn=list(_drawn(history, origins, actual)),
    )


def _drawn(history: History, origins: Array, actual: Array) -> Iterator[tuple[int, str, Array]]:
    """A few series, each at the latest of its windows that have the most targets."""
    groups = history.groups[origins]
    order = np.lexsort((origins, np.count_nonzero(~np.isnan(actual[..., 0]), 1), groups))
    best = order[np.diff(groups[order], append=-1) != 0]
    for window in best[np.linspace(0, len(best) - 1, min(len(best), _MOST_DRAWN)).astype(int)]:
        origin, length = origins[window], history.framing.length
        time = history.written_times[origin]
        parts = history.names[groups[window]], time and f"from {time}"
        past = history.values[origin - length : origin, 0]
        yield int(window), ", ".join(filter(None, parts)) or "the latest window", past
