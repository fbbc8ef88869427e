"""Sums of products: matrix products of any rank, and convolutions."""

import math
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dslc.ir import ops
from dslc.ir.graph import Node, Primitive
from dslc.ir.types import IRError, TensorType, require
from dslc.sizes import Size, as_size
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

    If it is `transposed`, the strides are the input's: `stride - 1` zeros follow each element.
    """

    strides: tuple[int, ...]
    margins: Margins
    dilations: tuple[int, ...]
    transposed: bool = False

    def _windows(self, x: Node, weight: Node) -> Node:
        return ops.windows(ops.pad(x, self.margins), weight.shape[3:], self.strides, self.dilations)

    def _subscripts(self) -> tuple[str, str, str]:
        places, taps = "xyzw"[: len(self.strides)], "ijkl"[: len(self.strides)]
        return "ngc" + places + taps, "goc" + taps, "ngo" + places

    def with_zeros(self, x: Node, weight: Node) -> Node:
        """A transposed convolution as a plain one, which multiplies all of the zeros."""
        plain = Convolve((1,) * len(self.strides), self.margins, self.dilations)
        return plain(ops.dilate(x, self.strides), weight)

    def expand(self, x: Node, weight: Node) -> Node:
        """The product puts channels last, where they vectorise best."""
        if self.transposed:
            return self.with_zeros(x, weight)
        windows, taps, result = self._subscripts()
        product = Contract(windows, taps, "n" + result[3:] + "go")(self._windows(x, weight), weight)
        return ops.moveaxis(ops.moveaxis(product, -1, 1), -1, 1)

    def multiplications(self, node: Node) -> Size:
        """Those by the zeros between a transposed convolution's inputs do not count."""
        x, weight = node.operands
        places = math.prod((x if self.transposed else node).shape[3:])
        return x.shape[0] * places * weight.size

    def infer(self, *operands: TensorType) -> TensorType:
        return self.expand(*(ops.full(x.shape, 0, x.dtype) for x in operands)).type

    def evaluate(self, *operands: Array) -> Any:
        return ops.evaluate_constant(self.expand(*map(ops.constant, operands)))

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        x, weight = node.operands
        adjoint = self.adjoint(cotangent, weight, x.shape[3:])
        of_x = adjoint(cotangent, mirrored(weight))
        if self.transposed:
            return [of_x, mirrored(adjoint._of_weight(cotangent, weight, x))]
        return [of_x, self._of_weight(x, weight, cotangent)]

    def _of_weight(self, x: Node, weight: Node, cotangent: Node) -> Node:
        windows, taps, result = self._subscripts()
        return Contract(result, windows, taps)(cotangent, self._windows(x, weight))

    def adjoint(self, y: Node, weight: Node, spatial: Sequence[int]) -> "Convolve":
        """What takes `y` and the `mirrored` weight back to an input with these spatial sizes."""
        margins = []
        for axis, (size, stride) in enumerate(zip(spatial, self.strides, strict=True)):
            reach = (weight.shape[3 + axis] - 1) * self.dilations[axis]
            before, length = reach - self.margins[axis][0], y.shape[3 + axis]
            if self.transposed:
                margins.append((before, (size - 1) * stride + 1 + reach - before - length))
            else:
                margins.append((before, size + reach - before - length * stride))
        is_transposed = not self.transposed and any(stride != 1 for stride in self.strides)
        return Convolve(self.strides, tuple(margins), self.dilations, is_transposed)


def mirrored(weight: Node) -> Node:
    return ops.flip(ops.swapaxes(weight, 1, 2), range(3, weight.ndim))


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
    x, weight = _split_groups(x, 1, groups), _split_groups(weight, 0, groups)
    return _merge_groups(op.adjoint(x, weight, spatial)(x, mirrored(weight)))
