"""Encodings of numbers that are fitted to the training rows."""

from typing import Literal

import numpy as np
from pydantic import Field

from dslc.ir import Node, ops
from dslc.layers.base import Layer, Manual, expect_axes
from dslc.layers.scope import Scope
from dslc.options import Positive, Size
from dslc_runtime.engine import Array


class PiecewiseLinear(Layer):
    """Each bin gives how far its feature has come through it: 0 below it, and `height` above.

    This is the encoding of Gorishniy et al. (2022). The bins lie between quantiles of the training
    rows, and are shared out evenly among the features. A feature gets no more bins than it has
    steps between values, and none if it has only two values, as a flag has.
    """

    manual = Manual(
        "`[batch, features]` → `[batch, bins]`",
        "buffer `bins` `[4, bins]`: each one's feature, lower edge, 1 / width, and mean",
    )

    kind: Literal["piecewise_linear"]
    bins: Size = Field(description="Of all features together.")
    height: Positive = 1.0
    centered: bool = Field(False, description="Subtracts each bin's mean over the training rows.")

    def build(self, scope: Scope, x: Node) -> Node:
        expect_axes(x, "batch", "features")
        count = scope.size(self.bins, "bins")
        bins = scope.measured("bins", (4, count), x, lambda rows: quantile_bins(rows, count))
        # A weights file may hold anything, and nothing else checks these indices.
        features = ops.clamp(ops.cast(bins[0] + 0.5, np.int32), 0, x.shape[1] - 1)
        values = ops.gather(x, [ops.iota(x.shape[0])[:, None], features])
        shares = ops.clamp((values - bins[1]) * bins[2], 0, 1)
        return (shares - bins[3] if self.centered else shares) * self.height


def quantile_bins(rows: Array, count: int) -> Array:
    """As the layer stores them. Those that no feature has a use for give 0."""
    distinct = [np.unique(column, return_counts=True) for column in rows.T]
    room = np.array([len(values) - 1 if len(values) > 2 else 0 for values, _ in distinct])
    bins, start = np.zeros((4, count)), 0
    for feature, share in enumerate(_shared_out(count, room)):
        if share:
            edges = _edges(*distinct[feature], share).astype(np.float64)
            lows, slopes = edges[:-1], 1 / np.maximum(np.diff(edges), 1e-30)
            means = ((rows[:, feature, None] - lows) * slopes).clip(0, 1).mean(0)
            bins[:, start : start + share] = np.full(share, feature), lows, slopes, means
            start += share
    return bins


def _shared_out(count: int, room: Array) -> Array:
    """Equal shares, but none above its room."""
    shares = np.zeros_like(room)
    for place, feature in enumerate(np.argsort(room, kind="stable")):
        shares[feature] = min(room[feature], (count - shares.sum()) // (len(room) - place))
    return shares


def _edges(values: Array, counts: Array, bins: int) -> Array:
    """Distinct values at about equal steps of rank. A common value counts as one bin's worth."""
    weights = counts.astype(np.float64)
    for _ in range(bins):
        weights = np.minimum(weights, weights.sum() / bins)
    ranks = np.cumsum(weights) - weights / 2
    wanted = np.linspace(ranks[0], ranks[-1], bins + 1)
    places = np.rint(np.interp(wanted, ranks, np.arange(len(values)))).astype(np.int64)
    steps = np.arange(bins + 1)
    spare = np.minimum(np.maximum.accumulate(places - steps), len(values) - 1 - bins)
    return np.asarray(values[spare + steps])
