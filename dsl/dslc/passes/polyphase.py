"""Computes a transposed convolution without the zeros between its inputs.

Outputs that are a stride apart, which make one phase, meet real inputs at the same taps. So each
phase is a plain convolution with those taps alone, and one product computes all of the phases.
Where the phases have unequal numbers of taps, that product would be padded with zeros.
"""

import math
from dataclasses import dataclass
from itertools import product

from dslc.ir import Node, ops
from dslc.ir.affine import Affine
from dslc.ir.primitives.contract import Contract, Convolve
from dslc.sizes import ceil_div, estimate, symbols_in

MANY_CHANNELS = 32  # a sum over fewer takes less time than its result takes to store and load


@dataclass(frozen=True)
class _Axis:
    """Output `stride * y + phase - shift` sums input `y + tap - margin` over the `taps`.

    The weight of each is number `stride * tap - phase + first` of the kernel, or else zero.
    """

    stride: int
    shift: int
    margin: int
    first: int
    taps: int
    phases: range  # the others meet no input

    @staticmethod
    def of(stride: int, before: int, width: int) -> "_Axis":
        """With the least shift that gives the fewest taps."""

        def shifted(shift: int) -> _Axis:
            margin, first = divmod(before + shift, stride)
            taps = ceil_div(width - 1 - first, stride) + 1
            phases = range(max(0, first - width + 1), first + 1) if taps == 1 else range(stride)
            return _Axis(stride, shift, margin, first, taps, phases)

        return min(map(shifted, range(stride)), key=lambda axis: axis.taps)


def expand_transposed(op: Convolve, node: Node) -> Node:
    x, weight = node.operands
    befores, widths = [before for before, _ in op.margins], weight.shape[3:]
    if symbols_in([*befores, *widths]) or any(dilation != 1 for dilation in op.dilations):
        return op.with_zeros(x, weight)
    axes, lengths = list(map(_Axis.of, op.strides, befores, widths)), node.shape[3:]
    counts = [ceil_div(n + axis.shift, axis.stride) for axis, n in zip(axes, lengths, strict=True)]
    is_uneven = math.prod(len(axis.phases) * axis.taps for axis in axes) > math.prod(widths)
    is_deep = estimate(x.shape[2]) >= MANY_CHANNELS
    y = (_tap_by_tap if is_uneven and is_deep else _over_windows)(x, weight, axes, counts)

    missing = [(axis.phases.start, axis.stride - axis.phases.stop) for axis in axes]
    y = ops.pad(y, [*(each for pair in missing for each in ((0, 0), pair)), (0, 0), (0, 0)])
    merged = (count * axis.stride for axis, count in zip(axes, counts, strict=True))
    y = ops.reshape(y, [node.shape[0], *merged, *node.shape[1:3]])
    for number, (axis, length) in enumerate(zip(axes, lengths, strict=True), start=1):
        y = ops.narrow(y, number, axis.shift, length)
    return ops.moveaxis(ops.moveaxis(y, -1, 1), -1, 1)


def _over_windows(x: Node, weight: Node, axes: list[_Axis], counts: list[int]) -> Node:
    """`[batch, y, phase, x, phase, …, groups, out]`, as one product."""
    rank = len(axes)
    margins = [
        (axis.margin, count + axis.taps - 1 - axis.margin - size)
        for axis, count, size in zip(axes, counts, x.shape[3:], strict=True)
    ]
    windows = ops.windows(ops.pad(x, margins), [axis.taps for axis in axes], [1] * rank)
    places, phases, taps = "xyzw"[:rank], "pqrs"[:rank], "ijkl"[:rank]
    interleaved = "".join(place + phase for place, phase in zip(places, phases, strict=True))
    op = Contract("ngc" + places + taps, "goc" + phases + taps, f"n{interleaved}go")
    return op(windows, _by_phase(weight, axes))


def _tap_by_tap(x: Node, weight: Node, axes: list[_Axis], counts: list[int]) -> Node:
    """The same, as a sum of each input's products with each weight. It multiplies no zero."""
    places, taps = "xyzw"[: len(axes)], "ijkl"[: len(axes)]
    op = Contract("ngc" + places, "goc" + taps, f"n{places}{taps}go")
    terms = op(x, ops.flip(weight, range(3, weight.ndim)))
    sizes = (n for axis, count in zip(axes, counts, strict=True) for n in (count, len(axis.phases)))
    shape = [x.shape[0], *sizes, *weight.shape[:2]]

    def shifted(tap: tuple[int, ...]) -> Node:
        inputs, weights = [], []
        for number, (axis, step) in enumerate(zip(axes, tap, strict=True)):
            unflipped = axis.stride * step + axis.first - axis.phases.start
            inputs.append(Affine.along(1 + 2 * number) + (step - axis.margin))
            weights.append(
                Affine.along(2 + 2 * number) + (weight.shape[3 + number] - 1 - unflipped)
            )
        channels = map(Affine.along, range(len(shape))[-2:])
        return ops.view(terms, shape, [Affine.along(0), *inputs, *weights, *channels])

    first, *others = map(shifted, product(*(range(axis.taps) for axis in axes)))
    return sum(others, first)


def _by_phase(weight: Node, axes: list[_Axis]) -> Node:
    """`[groups, out, in, *phases, *taps]`."""
    shape = [*weight.shape[:3], *(len(axis.phases) for axis in axes), *(axis.taps for axis in axes)]
    index = [Affine.along(number) for number in range(3)]
    for number, axis in enumerate(axes, start=3):
        phase, tap = Affine.along(number), Affine.along(number + len(axes))
        index.append(tap * axis.stride + phase * -1 + (axis.first - axis.phases.start))
    return ops.view(weight, shape, index)
