"""The words that CPU kernels are written in. Their meaning, for Numba, is in `native`.

A kernel's arguments are flat buffers, any sizes, and last a `team`. Its values are vectors; a
single number is a vector of one lane, and spreads to fit any other. A Python number takes the type
of the vector beside it, so float32 stays float32. `+ - * / < <= == != & | ~` work on each lane.
"""

import math
from dataclasses import dataclass
from typing import Any

inf, nan = math.inf, math.nan


@dataclass(frozen=True)
class Element:
    """A dtype. It annotates a kernel's buffers."""

    name: str


boolean, bfloat16 = Element("bool"), Element("bfloat16")
float16, float32, float64 = (Element(f"float{bits}") for bits in (16, 32, 64))
int8, int16, int32, int64 = (Element(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (Element(f"uint{bits}") for bits in (8, 16, 32, 64))


@dataclass(frozen=True)
class Word:
    """A routine that exists only inside kernels."""

    name: str

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise TypeError(f"{self.name} can only be called inside a kernel")


# share(team, count): this thread's part of range(count).
share = Word("share")
# span(start, size, width): the lanes from `start` of an axis of `size`, cut into equal `width`s.
span = Word("span")
# load(buffer, offset, lanes=None, stride=1, inside=None): 0, unread, where `inside` is false.
load = Word("load")
# store(buffer, offset, value, lanes=None, stride=1)
store = Word("store")
# prefetch(buffer, offset, rows, stride, lanes): starts to bring a tile into the cache.
prefetch = Word("prefetch")
# scratch(dtype, count): a buffer that is private to the thread.
scratch = Word("scratch")
# allocate(dtype, count), release(buffer): the same, where the count is known only at run time.
allocate, release = Word("allocate"), Word("release")
# constant(dtype, number, width=1)
constant = Word("constant")
# ramp(start, step, lanes): int32 start, start + step, …
ramp = Word("ramp")
# cast(value, dtype)
cast = Word("cast")
# only(value, lanes, otherwise): `otherwise` in the lanes past the end of the axis.
only = Word("only")
# The lanes of one vector, combined.
lane_sum, lane_product, lane_maximum, lane_minimum = map(
    Word, ["lane_sum", "lane_product", "lane_maximum", "lane_minimum"]
)

# pack(panel, at, source, offset, step, stride, lanes, depth): for k in range(depth), copies
# `source[offset + k * step + lane * stride]` to `panel[at + k * width + lane]`.
pack = Word("pack")
# tile(dtype, rows, lanes): sums that stay in registers, starting from 0.
tile = Word("tile")
# multiply(sums, left, offset, step, stride, right, offset, step, lanes, depth, rows=None): for k in
# range(depth), adds `left[offset + k * step + row * stride] * right[offset + k * step + lane]`.
# Given `rows`, it reads only that many.
multiply = Word("multiply")
# spill(sums): the tile as a buffer, row after row.
spill = Word("spill")

# As in NumPy. exp, expm1, log, log1p, tanh, sigmoid and erf are vectorised, and within 4 ulp.
where, maximum, minimum, relu, absolute = map(
    Word, ["where", "maximum", "minimum", "relu", "absolute"]
)
sqrt, floor, rint, fmod, power = map(Word, ["sqrt", "floor", "rint", "fmod", "power"])
exp, expm1, log, log1p = map(Word, ["exp", "expm1", "log", "log1p"])
tanh, sigmoid, erf = map(Word, ["tanh", "sigmoid", "erf"])
sin, cos, tan, asin, acos, atan = map(Word, ["sin", "cos", "tan", "asin", "acos", "atan"])
sinh, cosh, asinh, acosh, atanh = map(Word, ["sinh", "cosh", "asinh", "acosh", "atanh"])
# uniform(key, salt, index): see `dslc_runtime.execution.hashing`.
uniform = Word("uniform")
