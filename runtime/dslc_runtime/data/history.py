"""The series that a split's windows were cut from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dslc_runtime.data.framing import Framing
from dslc_runtime.data.time_steps import TimeStep
from dslc_runtime.engine import Array


@dataclass(frozen=True)
class History:
    """The series lie end to end. A place that has no row is NaN, or an empty text."""

    framing: Framing
    origins: Array  # for each window, the place of its first target
    values: Array  # [places, the target's columns], in their own units
    groups: Array  # at each place, in rising order
    names: Sequence[str]  # of the groups
    times: Array  # as numbers, or days since 1970
    written_times: Array
    date_format: str | None
    step: TimeStep | None

    def first_places(self, places: Array) -> Array:
        """Where the series of each of these places starts."""
        return np.searchsorted(self.groups, self.groups[places])

    def seasonal_naive(self, origins: Array) -> Array:
        """[origins, horizon, columns]: the latest value at each target's point of the season.

        Where the window has none, it is the window's last value.
        """
        length, horizon, season = self.framing.length, self.framing.horizon, self.framing.season
        forecast = np.full((len(origins), horizon, self.values.shape[1]), np.nan)
        seasons = range(season, max(length, season) + 1, season)
        by_season = (np.arange(horizon) % season - back for back in seasons)
        by_step = (np.array([-back]) for back in range(1, length + 1))
        first = self.first_places(origins)[:, None]
        for offsets in (*by_season, *by_step):
            if not (gaps := np.isnan(forecast)).any():
                break
            places = origins[:, None] + offsets
            found = np.where((places >= first)[..., None], self.values[places.clip(0)], np.nan)
            forecast = np.where(gaps, found, forecast)
        return forecast

    def seasonal_errors(self, origins: Array) -> Array:
        """[origins, columns]: the mean change over a season so far, which MASE divides by."""
        season = self.framing.season
        changes = np.full_like(self.values, np.nan)
        changes[season:] = np.abs(self.values[season:] - self.values[:-season])
        changes[season:][self.groups[season:] != self.groups[:-season]] = np.nan
        errors = np.full((len(origins), changes.shape[1]), np.nan)
        first = self.first_places(origins)
        for start in np.unique(first):  # one running sum would drown small series in large ones
            chosen = first == start
            own, ends = changes[start : origins[chosen].max()], origins[chosen] - start - 1
            counts = np.cumsum(~np.isnan(own), 0)[ends]
            errors[chosen] = np.nancumsum(own, 0)[ends] / np.where(counts, counts, np.nan)
        return errors
