"""The network and the training that suit series.

One network serves all series. It takes each window apart into a level, a trend and a season, and
learns how far to trust each estimate of them from how the window varies. That has few enough
weights for a hundred short series, or for one.
"""

import math
from typing import Any

import numpy as np

from dslc_runtime.data.framing import BOUNDS, COUNTED, OBSERVED
from dslc_runtime.data.history import History
from dslc_runtime.engine import Array

PAST, KNOWN = "past", "known"  # the inputs

Layer = dict[str, Any]

_DECAYS = [0.05, 0.5, 0.75, 0.9, 1]
_BATCH, _EPOCHS = 128, 15
_FEWEST_SERIES_FOR_ENDS = 10
_FEW_VALUES = 2_000
_LARGEST_OFFSET = 1e4  # of a level over its changes, for float32


def forecast_spec(
    name: str, history: History, season: int, horizon: int, data: dict[str, Any]
) -> dict[str, Any]:
    """`data` says how to read the table."""
    is_known = ~np.isnan(history.values[:, 0])
    values, groups = history.values[is_known, 0], history.groups[is_known]
    takes_known = KNOWN in data["columns"]
    length = max(4 * season, min(10 * season, 72), 2 * horizon, 40)
    window: dict[str, Any] = {"length": length, "horizon": horizon, "season": season, "pad": True}
    inputs = [
        {"name": PAST, "shape": ["batch", length], "normalize": "none"},
        {"name": OBSERVED, "shape": ["batch", length]},
    ]
    if takes_known:
        window["ahead"] = [KNOWN]
        inputs.append({"name": KNOWN, "shape": ["batch", length + horizon, "features"]})
    if len(np.unique(groups)) >= _FEWEST_SERIES_FOR_ENDS:
        window["hold_out_ends"] = True
    model: dict[str, Any] = {"name": name or "model", "batch": _BATCH}
    if _needs_float64(values, groups):
        model["dtype"] = "float64"
    fewest = 1_500 if takes_known else 400
    steps = int(round(np.clip(_EPOCHS * len(values) / _BATCH, fewest, 5_000), -2))
    quantiles = {"fitted": 0.5, BOUNDS[0]: 0.1, BOUNDS[1]: 0.9}
    term = {"mask": COUNTED, "scale": "scale"}
    return {
        "schema_version": 1,
        "model": model,
        "inputs": inputs,
        "layers": _layers(length, horizon, season, _least_scale(values), takes_known),
        "outputs": ["prediction", *BOUNDS],
        "loss": [
            {"kind": "quantile", "quantile": quantile, "prediction": output, **term}
            for output, quantile in quantiles.items()
        ],
        "optimizer": {
            "kind": "adamw",
            "learning_rate": 0.003 if len(values) < _FEW_VALUES and not takes_known else 0.01,
            "weight_decay": 0.1,
            "clip_grad_norm": 1,
            "schedule": {"kind": "cosine"},
        },
        "training": {"steps": steps, "seed": 1, "log_every": steps // 20, "metrics": ["mae"]},
        "data": {
            "train": data["train"],
            "test": 0.04,
            **data,
            "target_transform": "none",
            "window": window,
        },
    }


def _layers(
    length: int, horizon: int, season: int, least_scale: float, takes_known: bool
) -> list[Layer]:
    recent, fits = season * math.ceil(4 / season), len(_DECAYS)  # whole seasons
    lags = [1, recent, [1, recent], recent // 2, 2 * recent]
    # What is taken out of the window, and put back into the forecast.
    parts = []
    layers = [
        _formula(
            "level",
            f"sum(({PAST} * {OBSERVED})[:, -{recent}:], 1, True)"
            f" / clamp(sum({OBSERVED}[:, -{recent}:], 1, True), min=1)",
        ),
        _of_series("change", "mean_change", PAST, lags=lags),
        _formula(
            "scale",
            "where(change[:, :1] > 0, mean(change[:, :2], 1, True),"
            f" 0.1 * abs(level) + {least_scale:g})",
        ),
        _formula("shape", "log(change / scale + 0.05)"),
        _formula("noise", "log(scale / (scale + abs(level)) + 0.01) / 2 + 1"),
        _formula("age", f"2 * mean({OBSERVED}, 1, True) - 1"),
        {"kind": "concat", "inputs": ["shape", "noise", "age"], "dim": 1},
        _linear("traits", None, 32, activation="tanh"),
    ]
    scaled = f"({PAST} - level) / scale"
    if takes_known:
        layers += [
            _linear("causes", KNOWN, 16, activation="relu"),
            _linear("effect", None, 1, init="zeros"),
        ]
        scaled += f" - effect[:, :{length}, 0]"
        parts.append(f" + effect[:, {length}:, 0]")
    layers.append(_formula("scaled", scaled))
    if season > 1:
        options = {"period": season, "horizon": horizon, "decay": 0.75}
        layers += [
            _of_series("pattern", "seasonal_pattern", "scaled", **options),
            _linear("strength", "traits", 1),
            _formula("season", "sigmoid(3 * strength) * pattern"),
            _formula("adjusted", f"scaled - season[:, :{length}]"),
        ]
        parts.append(f" + season[:, {length}:]")
    gain, steps = f"{0.2 * horizon:g}", f"arange(1, {horizon + 1})"
    decay = round(1 - 1 / max(1.5 * season, 8), 4)
    return [
        *layers,
        _of_series("fits", "local_trend", layers[-1]["name"], decays=_DECAYS),
        _linear("mix", "traits", fits, activation="softmax"),
        _linear("lead", "traits", fits, init="zeros"),
        _linear("carry", "traits", fits, init="zeros"),
        _formula(
            "start", f"sum(mix * fits[:, :{fits}] + {gain} * lead * fits[:, {fits}:], 1, True)"
        ),
        _formula("slope", f"0.5 * fits[:, -1:] + 0.2 * sum(carry * fits[:, {fits}:], 1, True)"),
        _formula("fitted", f"level + scale * (start + slope * {steps}{''.join(parts)})"),
        # Trends go on less than the past says they do. So as far as a series is irregular, its
        # slope moves halfway to that of the Theta method: half of the whole window's.
        _formula("doubt", "clamp(2 * change[:, 2:3] / (change[:, 1:2] + 0.01 * scale), max=0.5)"),
        _formula("prediction", f"fitted + doubt * scale * (0.5 * fits[:, -1:] - slope) * {steps}"),
        _of_series("lately", "mean_change", PAST, lags=lags[:2], decay=decay),
        _linear("widths", "traits", 2 * horizon, activation="softplus"),
        _formula("margin", "widths * (scale + sum(lately, 1, True)) / 3"),
        _formula(BOUNDS[0], f"detach(prediction) - margin[:, :{horizon}]"),
        _formula(BOUNDS[1], f"detach(prediction) + margin[:, {horizon}:]"),
    ]


def _formula(name: str, formula: str) -> Layer:
    return {"name": name, "kind": "formula", "formula": formula}


def _linear(name: str, source: str | None, width: int, **options: Any) -> Layer:
    reads = {"input": source} if source else {}
    return {"name": name, "kind": "linear", **reads, "out_features": width, **options}


def _of_series(name: str, kind: str, source: str, **options: Any) -> Layer:
    return {"name": name, "kind": kind, "input": source, **options, "padding_mask": OBSERVED}


def _least_scale(values: Array) -> float:
    """For a window of zeros: a tenth of a small value of the table."""
    sizes = np.abs(values[values != 0])
    return float(f"{0.1 * np.quantile(sizes, 0.1):.1g}") if len(sizes) else 1.0


def _needs_float64(values: Array, groups: Array) -> bool:
    changes = np.abs(np.diff(values)) * (np.diff(groups) == 0)
    change, size = (np.bincount(groups[1:], each) for each in (changes, np.abs(values[1:])))
    return bool(((change > 0) & (size > _LARGEST_OFFSET * change)).any())
