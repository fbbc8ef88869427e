"""Sums of products: matrix products of any rank, and convolutions."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dslc.ir import ops
from dslc.ir.graph import Node, Primitive
from dslc.ir.types import IRError, TensorType, require
from dslc.sizes import as_size
from dslc_runtime.engine import Array

LETTERS = string.ascii_letters
Margins = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Contract(Primitive):
    """A two-operand einsum. Each letter is in at least two of the three subscripts."""

    left: str
    right: str
    result: str

    def infer(self, *operands: TensorType) -> TensorType:
        a, b = operands
        subscripts = (self.left, self.right, self.result)
        letters = "".join(subscripts)
        require(all(len(set(s)) == len(s) for s in subscripts), "a subscript repeats a letter")
        require(all(c in LETTERS and letters.count(c) > 1 for c in letters), "a letter is alone")
        named = {*zip(self.left, a.shape, strict=False), *zip(self.right, b.shape, strict=False)}
        sizes = dict(named)
        ranks_fit = (len(self.left), len(self.right)) == (len(a.shape), len(b.shape))
        if not ranks_fit or len(sizes) != len(named) or a.dtype != b.dtype:
            raise IRError(f"{a} and {b} do not fit {self.left},{self.right}->{self.result}")
        return TensorType(tuple(sizes[letter] for letter in self.result), a.dtype)

    def evaluate(self, *operands: Array) -> Any:
        return np.einsum(f"{self.left},{self.right}->{self.result}", *operands, optimize=True)

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        a, b = node.operands
        return [
            Contract(self.result, self.right, self.left)(cotangent, b),
            Contract(self.result, self.left, self.right)(cotangent, a),
        ]


@dataclass(frozen=True)
class Convolve(Primitive):
    """Correlates `[batch, groups, in, *spatial]` with `[groups, out, in, *kernel]`.

    It means a Contract over windows, and becomes one. It exists for its gradient, which is another
    convolution and not a sum over overlapping windows.
    """

    strides: tuple[int, ...]
    margins: Margins
    dilations: tuple[int, ...]

    def _windows(self, x: Node, weight: Node) -> Node:
        return ops.windows(ops.pad(x, self.margins), weight.shape[3:], self.strides, self.dilations)

    def _subscripts(self) -> tuple[str, str, str]:
        places, taps = "xyzw"[: len(self.strides)], "ijkl"[: len(self.strides)]
        return "ngc" + places + taps, "goc" + taps, "ngo" + places

    def expand(self, x: Node, weight: Node) -> Node:
        """The product puts channels last, where they vectorise best."""
        windows, taps, result = self._subscripts()
        product = Contract(windows, taps, "n" + result[3:] + "go")(self._windows(x, weight), weight)
        return ops.moveaxis(ops.moveaxis(product, -1, 1), -1, 1)

    def infer(self, *operands: TensorType) -> TensorType:
        return self.expand(*(ops.full(x.shape, 0, x.dtype) for x in operands)).type

    def evaluate(self, *operands: Array) -> Any:
        return ops.evaluate_constant(self.expand(*map(ops.constant, operands)))

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        x, weight = node.operands
        windows, taps, result = self._subscripts()
        return [
            self.transposed(cotangent, weight, x.shape[3:]),
            Contract(result, windows, taps)(cotangent, self._windows(x, weight)),
        ]

    def transposed(self, y: Node, weight: Node, spatial: Sequence[int]) -> Node:
        """The adjoint of this convolution of an input with these spatial sizes."""
        spread = ops.dilate(y, self.strides)
        margins = []
        for axis, size in enumerate(spatial):
            reach = (weight.shape[3 + axis] - 1) * self.dilations[axis]
            before = reach - self.margins[axis][0]
            margins.append((before, size + reach - before - spread.shape[3 + axis]))
        mirrored = ops.flip(ops.swapaxes(weight, 1, 2), range(3, weight.ndim))
        return Convolve((1,) * len(spatial), tuple(margins), self.dilations)(spread, mirrored)


def _convolution(
    rank: int,
    strides: Sequence[int] | None,
    margins: Sequence[tuple[int, int]] | None,
    dilations: Sequence[int] | None,
) -> Convolve:
    ones = [1] * rank
    pairs = tuple((as_size(before), as_size(after)) for before, after in margins or [(0, 0)] * rank)
    return Convolve(tuple(strides or ones), pairs, tuple(dilations or ones))


def _split_groups(x: Node, axis: int, groups: int) -> Node:
    size = x.shape[axis]
    require(size % groups == 0, f"{size} channels do not split into {groups} groups")
    return ops.reshape(x, [*x.shape[:axis], groups, size // groups, *x.shape[axis + 1 :]])


def _merge_groups(y: Node) -> Node:
    return ops.reshape(y, [y.shape[0], y.shape[1] * y.shape[2], *y.shape[3:]])


def convolve(
    x: Node,
    weight: Node,
    strides: Sequence[int] | None = None,
    margins: Sequence[tuple[int, int]] | None = None,
    dilations: Sequence[int] | None = None,
    groups: int = 1,
) -> Node:
    """As `torch.nn.functional.conv*d`, in its layouts. `margins` is the zero padding."""
    op = _convolution(x.ndim - 2, strides, margins, dilations)
    return _merge_groups(op(_split_groups(x, 1, groups), _split_groups(weight, 0, groups)))


def convolve_transposed(
    x: Node,
    weight: Node,
    spatial: Sequence[int],
    strides: Sequence[int] | None = None,
    margins: Sequence[tuple[int, int]] | None = None,
    dilations: Sequence[int] | None = None,
    groups: int = 1,
) -> Node:
    """As `torch.nn.functional.conv_transpose*d`, to a result with these `spatial` sizes."""
    op = _convolution(x.ndim - 2, strides, margins, dilations)
    grouped = _split_groups(x, 1, groups), _split_groups(weight, 0, groups)
    return _merge_groups(op.transposed(*grouped, spatial))
