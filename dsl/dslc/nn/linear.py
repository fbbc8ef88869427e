"""Affine maps: matrix products and convolutions with a bias, in PyTorch's layouts."""

from collections.abc import Sequence

from dslc.ir import Node, ops

Margins = Sequence[tuple[int, int]]


def linear(x: Node, weight: Node, bias: Node | None = None) -> Node:
    """`weight` is `[out, in]`."""
    y = ops.einsum("...i,oi->...o", x, weight)
    return y if bias is None else y + bias


def per_channel(values: Node, x: Node) -> Node:
    """`[channels]`, shaped to broadcast along axis 1 of `x`."""
    return ops.reshape(values, [values.size, *[1] * (x.ndim - 2)])


def add_channel_bias(x: Node, bias: Node | None) -> Node:
    return x if bias is None else x + per_channel(bias, x)


def same_margins(sizes: Sequence[int], dilations: Sequence[int]) -> Margins:
    """The padding that keeps a length at stride 1. An odd total puts the extra at the end."""
    totals = [dilation * (size - 1) for size, dilation in zip(sizes, dilations, strict=True)]
    return [(total // 2, total - total // 2) for total in totals]


def extend(x: Node, margins: Margins, mode: str) -> Node:
    """Pad the last axes from their own values: "reflect", "replicate" or "circular"."""
    for axis, (before, after) in enumerate(margins, start=x.ndim - len(margins)):
        length = x.shape[axis]
        if mode == "circular":
            ends = [ops.narrow(x, axis, length - before, before), ops.narrow(x, axis, 0, after)]
        elif mode == "reflect":
            inner = [ops.narrow(x, axis, 1, before), ops.narrow(x, axis, length - 1 - after, after)]
            ends = [ops.flip(end, [axis]) for end in inner]
        else:
            ends = [
                ops.broadcast_to(
                    ops.narrow(x, axis, edge, 1), [*x.shape[:axis], count, *x.shape[axis + 1 :]]
                )
                for edge, count in ((0, before), (length - 1, after))
            ]
        x = ops.concat([part for part in (ends[0], x, ends[1]) if part.shape[axis]], axis)
    return x
