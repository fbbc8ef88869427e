"""Scaling each series of a table by its own values."""

from dataclasses import dataclass, replace

import numpy as np

from dslc_runtime.data.scaling import differ_by_rounding
from dslc_runtime.data.split import Scaling
from dslc_runtime.data.tables.categories import places_in
from dslc_runtime.data.tables.timeline import Timeline
from dslc_runtime.data.target import SeriesStatistics, Target
from dslc_runtime.engine import Array

# On one scale, a series is forecast badly once it varies about 5 times less than all do together.
# Until then one scale is kept, as it needs no names: such a model takes arrays, and exports.
_LARGEST_RATIO = 4.0


@dataclass(frozen=True)
class SeriesScaler:
    """Its methods take one column: a value for each row of the table, with NaN for a gap."""

    timeline: Timeline
    measured: Array  # which rows may be measured; no held-out target is among them

    def varies(self, values: Array) -> bool:
        """Whether this is more than a flag, or a fact of each series, which scaling would erase."""
        is_flag = np.isin(values[~np.isnan(values)], (0, 1)).all()
        return not is_flag and bool(self._moments(values)[1].any())

    def differs(self, values: Array) -> bool:
        spreads = _spreads(*self._moments(values))
        known = values[self.measured & ~np.isnan(values)]
        return bool(len(known) and (spreads[spreads > 0] * _LARGEST_RATIO < known.std()).any())

    def unknown(self, fitted: SeriesStatistics) -> list[str]:
        """The names of the series that training did not see."""
        places, names = places_in(list(fitted), self.timeline.names), self.timeline.names
        return [names[n] for n in np.unique(self.timeline.groups) if places[n] < 0]

    def fit(self, values: Array) -> SeriesStatistics:
        mean, std = self._statistics(values)
        has_values = np.unique(self.timeline.group_of_row[self.measured & ~np.isnan(values)])
        return {self.timeline.names[n]: [float(mean[n]), float(std[n])] for n in has_values}

    def scaling(self, values: Array, fitted: SeriesStatistics) -> Scaling:
        """For each row. A series that training did not see is measured now."""
        mean, std = self._statistics(values)
        places = places_in(list(fitted), self.timeline.names)[:-1]
        known = np.array(list(fitted.values())).reshape(-1, 2)[places[places >= 0]]
        mean[places >= 0], std[places >= 0] = known.T
        return Scaling(mean, 1 / std).of_rows(self.timeline.group_of_row)

    def _statistics(self, values: Array) -> tuple[Array, Array]:
        mean, std = self._moments(values)
        spreads = _spreads(mean, std)
        return mean, np.where(spreads > 0, spreads, 1)

    def _moments(self, values: Array) -> tuple[Array, Array]:
        """Each series' mean and deviation. Both are 0 if it has no values."""
        chosen = self.measured & ~np.isnan(values)
        groups, values = self.timeline.group_of_row[chosen], values[chosen]
        size = len(self.timeline.names)
        counts = np.maximum(np.bincount(groups, minlength=size), 1)
        mean = np.bincount(groups, values, size) / counts
        std = np.sqrt(np.bincount(groups, np.square(values - mean[groups]), size) / counts)
        return mean, np.where(differ_by_rounding(mean - std, mean + std), 0, std)


def with_own_scales(target: Target, values: Array, scaler: SeriesScaler, always: bool) -> Target:
    """`values` is [rows, columns]."""
    if target.transform == "none":
        return target
    columns = _compressed(target, values).T
    if not (always or any(map(scaler.differs, columns))):
        return target
    return replace(target, by_series=[scaler.fit(column) for column in columns])


def target_scaling(target: Target, values: Array, scaler: SeriesScaler) -> Scaling | None:
    """By row and column."""
    if not target.by_series:
        return None
    found = list(map(scaler.scaling, _compressed(target, values).T, target.by_series))
    return Scaling(np.stack([x.mean for x in found], 1), np.stack([x.scale for x in found], 1))


def _compressed(target: Target, values: Array) -> Array:
    return (
        np.log1p(np.where(values > -1, values, np.nan)) if target.transform == "log1p" else values
    )


def _spreads(mean: Array, std: Array) -> Array:
    """A series that does not vary has only its level to go by."""
    return np.where(std > 0, std, np.abs(mean))
