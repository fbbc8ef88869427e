"""How often a table's series are measured, and after how many steps they repeat."""

import numpy as np

from dslc_runtime.data.history import History
from dslc_runtime.data.tables.calendar import months_in
from dslc_runtime.engine import Array

_LONGEST_SEARCHED = 200  # steps
_MOST_SERIES, _LATEST_VALUES = 200, 5_000  # that a search looks at
_FAINT, _CLEAR = 0.05, 0.3  # strengths
_CYCLES = {"hour": 1 / 24, "day": 1.0, "week": 7.0, "year": 365.2425}  # in days
_NAMES = {1: "monthly", 3: "quarterly", 12: "yearly"}


def find_season(history: History) -> tuple[int, str]:
    """The season in steps, or 1 for none; and a note on the step and the season.

    The calendar's season stands unless the values clearly show another.
    """
    frequency, cycles = _calendar(history)
    series = _series(history)
    longest = max(map(len, series))
    strength = {steps: _strength(series, steps) for steps in cycles if 2 * steps < longest}
    season = min(strength, default=1)
    for steps, each in strength.items():
        if each > strength[season] + _FAINT and 6 * steps <= longest:
            season = steps
    why = f", a {cycles[season]}" if season in cycles else ""
    if strength.get(season, 0) < _FAINT and (found := _searched(series, longest // 4)):
        season, why = found, ", as the values show"
    return season, f"{frequency}; " + (
        f"the season is {season} steps{why}" if season > 1 else "no season shows"
    )


def _calendar(history: History) -> tuple[str, dict[int, str]]:
    """The step in words, and the cycles that are a whole number of steps."""
    step = history.step
    if step is None:
        return "unevenly spaced", {}
    if history.date_format is None:
        return f"a step of {step.size:g}", {}
    if step.weekdays:
        return f"{(days := step.weekdays.count('1'))} days a week", {days: "week"}
    days = history.times[history.groups == np.bincount(history.groups).argmax()]
    if months := months_in(step, days[~np.isnan(days)]):
        cycles = {12 // months: "year"} if months < 12 and 12 % months == 0 else {}
        return _NAMES.get(months, f"every {months} months"), cycles
    # A year of days is too long for a window, and is left to columns that are known ahead.
    counts = {round(size / step.size): name for name, size in _CYCLES.items()}
    cycles = {n: name for n, name in counts.items() if 1 < n <= (60 if name == "year" else 2_016)}
    for unit, size in (("day", 1), ("hour", 1 / 24), ("minute", 1 / 1_440), ("second", 1 / 86_400)):
        if (count := float(f"{step.size / size:.4g}")) >= 1 or unit == "second":
            break
    return f"every {unit}" if count == 1 else f"every {count:g} {unit}s", cycles


def _series(history: History) -> list[Array]:
    """Each from its first value to its last, with NaN for a gap."""
    values = history.values[:, 0]
    parts = np.split(values, np.flatnonzero(np.diff(history.groups)) + 1)
    spans = ((part, np.flatnonzero(~np.isnan(part))) for part in parts)
    series = [part[known[0] : known[-1] + 1] for part, known in spans if len(known)]
    longest = sorted(series, key=len)[-_MOST_SERIES:]
    return [each[-_LATEST_VALUES:] for each in longest]


def _variogram(series: list[Array], lags: Array) -> Array:
    """The variance of the change over each lag, in which every series counts alike."""
    rows = np.full((len(series), max(map(len, series))), np.nan)
    for row, values in zip(rows, series, strict=True):
        row[: len(values)] = values
    changes = (np.ma.masked_invalid(rows[:, lag:] - rows[:, :-lag]) for lag in lags)
    variances = np.ma.stack([each.var(1) for each in changes], 1)
    return np.asarray((variances / variances.mean(1, keepdims=True)).mean(0).filled(1))


def _strength(series: list[Array], season: int) -> float:
    """How much less values change over a whole season than over its parts: at most 1."""
    parts = np.unique(np.linspace(1, season - 1, 24).round()).astype(int)
    variances = _variogram(series, np.append(parts, season))
    return float(1 - variances[-1] / max(variances[:-1].mean(), 1e-12))


def _searched(series: list[Array], longest: int) -> int | None:
    """The first lag at which the variogram dips clearly, and nearly as deeply as anywhere."""
    lags = np.arange(1, min(longest, _LONGEST_SEARCHED) + 2)
    if len(lags) < 3:
        return None
    variances = _variogram(series, lags)
    before = np.cumsum(variances)[:-2] / lags[:-2]
    strength = 1 - variances[1:-1] / np.maximum(before, 1e-12)
    strength[(variances[1:-1] > variances[:-2]) | (variances[1:-1] > variances[2:])] = 0
    by_chance = 3 / np.sqrt(sum(map(len, series)))
    if strength.max() < max(_CLEAR, by_chance):
        return None
    return int(lags[1:-1][np.argmax(strength >= 0.8 * strength.max())])
