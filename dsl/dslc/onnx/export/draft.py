"""An ONNX graph in the making, whose shapes may hold symbols."""

import math
from collections.abc import Collection, Mapping, Sequence

from numpy.typing import DTypeLike

from dslc.ir.types import INT32
from dslc.onnx.export.sizes import Sizes
from dslc.onnx.export.steps import StepWriter, Value
from dslc.sizes import Size, Symbolic


class Draft(StepWriter):
    def __init__(
        self,
        weights: Collection[str],
        reserved: Collection[str],
        carriers: Mapping[str, tuple[Value, int]],
    ) -> None:
        super().__init__(weights, reserved)
        self.sizes = Sizes(self, carriers)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        source = x.reshaped or x
        for ready in (x, source):
            if ready.shape == tuple(shape):
                return ready
        if sum(isinstance(size, Symbolic) for size in shape) > 1:
            result = self.add("Reshape", source, self.sizes.vector(shape), shape=shape, allowzero=1)
        else:
            sizes = [-1 if isinstance(size, Symbolic) else size for size in shape]
            result = self.add("Reshape", source, self.constant(sizes), shape=shape)
        return Value(result.name, result.shape, result.dtype, source)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        shape = [x.shape[axis] for axis in order]
        moving = [axis for axis in order if x.shape[axis] != 1]
        if moving == sorted(moving):
            return self.reshape(x, shape)
        return self.add("Transpose", x, shape=shape, perm=list(order))

    def expand(self, x: Value, shape: Sequence[int]) -> Value:
        if math.prod(x.shape) == math.prod(shape) != 0:
            return self.reshape(x, shape)
        return self.add("Expand", x, self.sizes.vector(shape), shape=shape)

    def iota(self, size: Size, dtype: DTypeLike = INT32) -> Value:
        limits = (self.sizes.scalar(number, dtype) for number in (0, size, 1))
        return self.add("Range", *limits, shape=[size])
