"""Encodings of numbers that are fitted to the training rows."""

from typing import Literal

import numpy as np
from pydantic import Field

from dslc.ir import Node, ops
from dslc.layers.base import Layer, Manual, expect_axes
from dslc.layers.scope import Scope
from dslc.options import Size
from dslc_runtime.engine import Array


class PiecewiseLinear(Layer):
    """Each bin gives how far its feature has come through it: 0 below it, and 1 above it.

    This is the encoding of Gorishniy et al. (2022). The bins lie between quantiles of the training
    rows, and are shared out evenly among the features. A feature gets no more bins than it has
    steps between values, and none if it has only two values, as a flag has.
    """

    manual = Manual(
        "`[batch, features]` → `[batch, bins]`",
        "buffer `bins` `[3, bins]`: each one's feature, lower edge, and 1 / width",
    )

    kind: Literal["piecewise_linear"]
    bins: Size = Field(description="Of all features together.")

    def build(self, scope: Scope, x: Node) -> Node:
        expect_axes(x, "batch", "features")
        count = scope.size(self.bins, "bins")
        bins = scope.measured("bins", (3, count), x, lambda rows: quantile_bins(rows, count))
        # A weights file may hold anything, and nothing else checks these indices.
        features = ops.clamp(ops.cast(bins[0], np.int32), 0, x.shape[1] - 1)
        values = ops.gather(x, [ops.iota(x.shape[0])[:, None], features])
        return ops.clamp((values - bins[1]) * bins[2], 0, 1)


def quantile_bins(rows: Array, count: int) -> Array:
    """As the layer stores them. Those that no feature has a use for give 0."""
    distinct = [np.unique(column, return_counts=True) for column in rows.T]
    room = np.array([len(values) - 1 if len(values) > 2 else 0 for values, _ in distinct])
    bins, start = np.zeros((3, count)), 0
    for feature, share in enumerate(_shared_out(count, room)):
        if share:
            edges = _edges(*distinct[feature], share).astype(np.float64)
            bins[0, start : start + share] = feature
            bins[1:, start : start + share] = edges[:-1], 1 / np.maximum(np.diff(edges), 1e-30)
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
