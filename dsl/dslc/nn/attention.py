"""Scaled dot-product attention, on `[batch, time, heads, head_size]`."""

import math
from collections.abc import Callable

import numpy as np

from dslc.ir import Node, ops, part_scope
from dslc.nn.activations import softmax


def split_heads(x: Node, heads: int) -> Node:
    return ops.reshape(x, [*x.shape[:-1], heads, x.shape[-1] // heads])


def merge_heads(x: Node) -> Node:
    return ops.reshape(x, [*x.shape[:-2], x.shape[-2] * x.shape[-1]])


def attend(
    queries: Node,
    keys: Node,
    values: Node,
    causal_positions: Node | None = None,
    real: Node | None = None,
    dropout: Callable[[Node], Node] | None = None,
) -> Node:
    """With fewer heads of keys than of queries, each serves a run of query heads.

    A query sees the keys up to its entry in `causal_positions`, and those where `real`,
    `[batch, keys]`, is true. One that sees none gives zeros.
    """
    batch, time, heads, size = queries.shape
    groups = keys.shape[2]
    grouped = ops.reshape(queries, [batch, time, groups, heads // groups, size])
    with part_scope("scores"):
        scores = ops.einsum("bqghd,bkgd->bghqk", grouped, keys) * (1 / math.sqrt(size))

    visible = None
    if causal_positions is not None:
        visible = ops.iota(keys.shape[1]) <= causal_positions[:, None]
    if real is not None:
        present = real[:, None, None, None, :]
        visible = present if visible is None else visible & present
    if visible is not None:
        scores = ops.where(visible, scores, float(np.finfo(scores.dtype).min))
    with part_scope("softmax"):
        weights = softmax(scores)
    if visible is not None and real is not None:
        weights = ops.where(visible, weights, 0)
    if dropout:
        weights = dropout(weights)
    with part_scope("attended"):
        mixed = ops.einsum("bghqk,bkgd->bqghd", weights, values)
    return ops.reshape(mixed, [batch, time, heads, values.shape[-1]])


def rotate(x: Node, positions: Node, theta: float) -> Node:
    """Rotary positions: element i of a head turns with element i of its other half."""
    half = x.shape[-1] // 2
    rates = ops.constant(theta ** (-np.arange(half) / half), x.dtype)
    angles = ops.cast(positions, x.dtype)[:, None, None, None] * rates
    halves = ops.reshape(x, [*x.shape[:-1], 2, half])
    signs = ops.constant([[-1], [1]], x.dtype)
    turned = halves * ops.cos(angles) + ops.flip(halves, [-2]) * (signs * ops.sin(angles))
    return ops.reshape(turned, x.shape)
