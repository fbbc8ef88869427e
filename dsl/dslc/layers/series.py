"""What a window of a time series shows of itself. These layers learn nothing."""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from dslc.ir import Node, ops
from dslc.layers.base import Manual, Masked, expect_axes
from dslc.layers.scope import Scope
from dslc.options import Count, OneOrMany, OptionError, Positive, Whole

Decay = Annotated[float, Field(gt=0, le=1)]

_LEAST_WEIGHT = 1e-9  # stands in for a total weight of 0


class SeriesLayer(Masked):
    def real(self, scope: Scope, x: Node) -> Node:
        expect_axes(x, "batch", "time")
        return self.real_positions(scope, x.shape) or ops.full(x.shape, True, np.bool_)

    def differences(self, scope: Scope, x: Node, lags: list[int], *key: str | int) -> list[Node]:
        """`x[t] - x[t - lag]` for each lag in turn, or 0 where that takes in padding; and a 1
        for each that does not.
        """
        real = self.real(scope, x)
        if x.shape[1] <= sum(lags):
            raise OptionError(f"needs over {sum(lags)} steps, not {x.shape[1]}", *key)
        for lag in lags:
            x, real = x[:, lag:] - x[:, :-lag], real[:, lag:] & real[:, :-lag]
        return [ops.where(real, x, 0), ops.cast(real, x.dtype)]


class MeanChange(SeriesLayer):
    """The mean of `abs(x[t] - x[t - lag])` for each lag, or 0 where no two values are so far apart.

    At the lag of a season, this is the scale of MASE.
    """

    manual = Manual("`[batch, time]` → `[batch, lags]`", torch="diff, abs, mean")

    kind: Literal["mean_change"]
    lags: list[OneOrMany[Count]] = Field(
        min_length=1,
        max_length=64,
        description="An item such as `[1, 12]` takes the differences of differences.",
    )
    decay: Decay = Field(1.0, description="A change's weight, beside the next one's.")

    def build(self, scope: Scope, x: Node) -> Node:
        means = []
        for index, lags in enumerate(self.lags):
            changes, counts = self.differences(scope, x, lags, "lags", index)
            weights = _weights(changes.shape[1], self.decay, x)
            total = ops.maximum(ops.sum(counts * weights, 1), _LEAST_WEIGHT)
            means.append(ops.sum(ops.abs(changes) * weights, 1) / total)
        return ops.stack(means, 1)


class SeasonalPattern(SeriesLayer):
    """The part of a series that repeats, continued for `horizon` steps.

    Each step of the period takes its mean change, less the series' drift. These changes are added
    up to a pattern that closes, and has a mean of 0.
    """

    manual = Manual("`[batch, time]` → `[batch, time + horizon]`", torch="diff, mean, cumsum")

    kind: Literal["seasonal_pattern"]
    period: Count
    horizon: Whole = 0
    decay: Decay = Field(1.0, description="A period's weight, beside the next one's.")

    def build(self, scope: Scope, x: Node) -> Node:
        changes, counts = self.differences(scope, x, [1])
        (rows, time), period = x.shape, self.period
        drift = ops.sum(changes, 1, True) / ops.maximum(ops.sum(counts, 1, True), 1)
        periods = (time + period - 1) // period
        weights = _weights(periods, self.decay, x)[:, None]

        def by_step(values: Node) -> Node:
            """Periods are counted back from the end."""
            whole = ops.pad(values, [(0, 0), (periods * period - time + 1, 0)])
            return ops.sum(ops.reshape(whole, [rows, periods, period]) * weights, 1)

        total = by_step(counts)
        steps = by_step(changes - drift * counts) / ops.where(total > 0, total, 1)
        pattern = _centred(ops.cumsum(_centred(steps), 1))
        copies = periods + -(-self.horizon // period)
        repeated = ops.broadcast_to(pattern[:, None], [rows, copies, period])
        start = periods * period - time
        return ops.narrow(
            ops.reshape(repeated, [rows, copies * period]), 1, start, time + self.horizon
        )


class LocalTrend(SeriesLayer):
    """For each decay, the mean and the slope of a series whose values weigh `decay ** age`.

    The means come first; they are simple exponential smoothing. A slope is that of least squares:
    the covariance of time and value, over the variance of time plus `eps`.
    """

    manual = Manual("`[batch, time]` → `[batch, 2*decays]`", torch="ewm, in pandas")

    kind: Literal["local_trend"]
    decays: list[Decay] = Field(min_length=1, max_length=64)
    eps: Positive = Field(1.0, description="Shrinks the slope of only a few values.")

    def build(self, scope: Scope, x: Node) -> Node:
        real, age = self.real(scope, x), _ages(x.shape[1], x)[:, None]
        weights = ops.exp(age * ops.constant(np.log(self.decays), x.dtype))
        counts, values = ops.cast(real, x.dtype), ops.where(real, x, 0)
        total = ops.maximum(counts @ weights, _LEAST_WEIGHT)
        mean_age, mean = counts @ (weights * age) / total, values @ weights / total
        variance = counts @ (weights * age * age) / total - mean_age * mean_age
        covariance = mean_age * mean - values @ (weights * age) / total
        return ops.concat([mean, covariance / (ops.relu(variance) + self.eps)], 1)


def _ages(count: int, like: Node) -> Node:
    """0 for the last."""
    return ops.flip(ops.cast(ops.iota(count), like.dtype), [0])


def _weights(count: int, decay: float, like: Node) -> Node:
    return ops.exp(_ages(count, like) * math.log(decay))


def _centred(x: Node) -> Node:
    return x - ops.mean(x, 1, True)
