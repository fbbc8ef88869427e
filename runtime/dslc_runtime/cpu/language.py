"""The intrinsics that CPU kernels are written in. Their meaning, for Numba, is in `native`.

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
class Intrinsic:
    """A routine that exists only inside kernels."""

    name: str

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise TypeError(f"{self.name} can only be called inside a kernel")


# share(team, count): this thread's part of range(count).
share = Intrinsic("share")
# share_start(team, count), share_stop(team, count): the ends of that part.
share_start, share_stop = Intrinsic("share_start"), Intrinsic("share_stop")
# span(start, size, width): the lanes from `start` of an axis of `size`, cut into equal `width`s.
span = Intrinsic("span")
# load(buffer, offset, lanes=None, stride=1, inside=None): 0, unread, where `inside` is false.
load = Intrinsic("load")
# store(buffer, offset, value, lanes=None, stride=1)
store = Intrinsic("store")
# prefetch(buffer, offset, rows, stride, lanes): starts to bring a tile into the cache.
prefetch = Intrinsic("prefetch")
# scratch(dtype, count): a buffer that is private to the thread.
scratch = Intrinsic("scratch")
# allocate(dtype, count), release(buffer): the same, where the count is known only at run time.
allocate, release = Intrinsic("allocate"), Intrinsic("release")
# bitcast(buffer, dtype): the same bytes, as a buffer of another type.
bitcast = Intrinsic("bitcast")
# clear(buffer, count): sets its first elements to 0.
clear = Intrinsic("clear")
# constant(dtype, number, width=1)
constant = Intrinsic("constant")
# ramp(start, step, lanes): int32 start, start + step, …
ramp = Intrinsic("ramp")
# as_index(value): an integer of one lane, as a plain number for offsets and ranges.
as_index = Intrinsic("as_index")
# cast(value, dtype)
cast = Intrinsic("cast")
# only(value, lanes, otherwise): `otherwise` in the lanes past the end of the axis.
only = Intrinsic("only")
# The lanes of one vector, combined.
lane_sum, lane_product, lane_maximum, lane_minimum = map(
    Intrinsic, ["lane_sum", "lane_product", "lane_maximum", "lane_minimum"]
)

# pack(panel, at, source, offset, step, stride, lanes, depth): for k in range(depth), copies
# `source[offset + k * step + lane * stride]` to `panel[at + k * width + lane]`.
pack = Intrinsic("pack")
# tile(dtype, rows, lanes): sums that stay in registers, starting from 0.
tile = Intrinsic("tile")
# multiply(sums, left, offset, step, stride, right, offset, step, lanes, depth, rows=None): for k in
# range(depth), adds `left[offset + k * step + row * stride] * right[offset + k * step + lane]`.
# Given `rows`, it reads only that many. Given `dot=`, one of those below, the elements are words.
multiply = Intrinsic("multiply")
# spill(sums): the tile as a buffer, row after row.
spill = Intrinsic("spill")
# unload(sums, buffer, offset, step): writes each row of the tile at `offset + row * step`.
unload, unload_adding = Intrinsic("unload"), Intrinsic("unload_adding")
# dot_…(a, b, total): total + a · b, where each lane of a and b is a word of such narrow numbers.
dot_bfloat16, dot_int16, dot_int8 = map(Intrinsic, ["dot_bfloat16", "dot_int16", "dot_int8"])
dot_uint8_int8, dot_int8_uint8 = Intrinsic("dot_uint8_int8"), Intrinsic("dot_int8_uint8")
# An int7 is an int8 from -64 to 64.
dot_uint8_int7, dot_int7_uint8 = Intrinsic("dot_uint8_int7"), Intrinsic("dot_int7_uint8")

# As in NumPy. exp, expm1, log, log1p, tanh, sigmoid and erf are vectorised, and within 4 ulp.
where, maximum, minimum, relu, absolute = map(
    Intrinsic, ["where", "maximum", "minimum", "relu", "absolute"]
)
sqrt, floor, rint, fmod, power = map(Intrinsic, ["sqrt", "floor", "rint", "fmod", "power"])
exp, expm1, log, log1p = map(Intrinsic, ["exp", "expm1", "log", "log1p"])
tanh, sigmoid, erf = map(Intrinsic, ["tanh", "sigmoid", "erf"])
sin, cos, tan, asin, acos, atan = map(Intrinsic, ["sin", "cos", "tan", "asin", "acos", "atan"])
sinh, cosh, asinh, acosh, atanh = map(Intrinsic, ["sinh", "cosh", "asinh", "acosh", "atanh"])
# decay(x): exp(x) for x <= 0, in half the time. Its error is within an ulp or two of 1.
decay = Intrinsic("decay")
# uniform(key, salt, index): see `dslc_runtime.execution.hashing`.
uniform = Intrinsic("uniform")
