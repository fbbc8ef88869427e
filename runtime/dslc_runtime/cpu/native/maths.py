"""Elementwise functions of vectors. The common ones are polynomials with no branch in them."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from dslc_runtime.cpu.native.series import SERIES
from dslc_runtime.cpu.native.vector import Vector, call
from dslc_runtime.execution.hashing import FRACTION_BITS, MIX_ROUNDS


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _at_most(x: Vector, limit: float) -> Vector:
    return (x > limit).choose(x.like(limit), x)  # NaN stays


def _at_least(x: Vector, limit: float) -> Vector:
    return (x < limit).choose(x.like(limit), x)


def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """An integer n and a small p with exp(x) = 2ⁿ (1 + p)."""
    form = SERIES[x.dtype]
    rounder = x.like(1.5 * 2**form.fraction_bits)  # adding it leaves a whole number in the low bits
    shifted = x.fma(1 / math.log(2), rounder)
    whole = shifted - rounder
    r = whole.fma(-form.ln2[1], whole.fma(-form.ln2[0], x))
    series = _polynomial(r, form.exp)
    n = shifted.reinterpret(form.integer) - rounder.reinterpret(form.integer)
    return n, (r * r).fma(series, r)


def _two_to_the(n: Vector, dtype: str) -> Vector:
    form = SERIES[dtype]
    return ((n + form.bias) << form.fraction_bits).reinterpret(dtype)


def exp(x: Vector) -> Vector:
    form = SERIES[x.dtype]
    reach = (form.bias + form.fraction_bits + 2) * math.log(2)
    n, p = _split_exp(_at_most(_at_least(x, -reach), reach))
    half = _two_to_the(n >> 1, x.dtype)  # in two factors, to overflow and underflow as exp does
    return half.fma(p, half) * _two_to_the(n - (n >> 1), x.dtype)


def decay(x: Vector) -> Vector:
    form = SERIES[x.dtype]
    x = _at_least(x, -form.bias * math.log(2))  # where the power of two has no bit set
    rounder = x.like(1.5 * 2**form.fraction_bits + form.bias)
    shifted = x.fma(1 / math.log(2), rounder)
    power = (shifted.reinterpret(form.integer) << form.fraction_bits).reinterpret(x.dtype)
    return _polynomial(x.fma(1 / math.log(2), rounder - shifted), form.exp2) * power


def _moderate_expm1(x: Vector) -> Vector:
    n, p = _split_exp(x)
    scale = _two_to_the(n, x.dtype)
    return scale.fma(p, scale - 1)


def expm1(x: Vector) -> Vector:
    return (x > 40).choose(exp(x), _moderate_expm1(_at_least(x, -40)))


def tanh(x: Vector) -> Vector:
    size = _at_most(absolute(x), 20)
    t = _moderate_expm1(size + size)
    return (t / (t + 2)).intrinsic("copysign", x)


def sigmoid(x: Vector) -> Vector:
    reach = SERIES[x.dtype].bias * math.log(2)
    n, p = _split_exp(_at_least(_at_most(-x, reach), -40))
    scale = _two_to_the(n, x.dtype)
    return x.like(1) / scale.fma(p, scale + 1)


def log(x: Vector) -> Vector:
    form = SERIES[x.dtype]
    tiny = x < 2.0 ** (1 - form.bias)
    bits = tiny.choose(x * 2.0**form.fraction_bits, x).reinterpret(form.integer)
    # x = 2ⁿ (1 + f), with 1 + f between √½ and √2. Then log(1 + f) = 2 atanh(s).
    n = (bits - x.like(math.sqrt(0.5)).reinterpret(form.integer)) >> form.fraction_bits
    f = (bits - (n << form.fraction_bits)).reinterpret(x.dtype) - 1
    s = f / (f + 2)
    series = s * s * _polynomial(s * s, form.log)
    whole = n.cast("int32").cast(x.dtype) - tiny.choose(x.like(form.fraction_bits), 0)
    result = whole.fma(form.ln2[0], whole.fma(form.ln2[1], s.fma(series - f, f)))
    edge = x.equals(0).choose(x.like(-math.inf), (x < 0).choose(x.like(math.nan), x))
    return ((x > 0) & (x < math.inf)).choose(result, edge)


def log1p(x: Vector) -> Vector:
    u = x + 1
    lost = (x - (u - 1)) / u  # what rounding the sum took from its logarithm
    return log(u) + lost.equals(lost).choose(lost, 0)


def erf(x: Vector) -> Vector:
    form = SERIES[x.dtype]
    size = _at_most(absolute(x), form.erf_limit)
    near = size.fma(_polynomial(size * size, form.erf_near), size)
    far = -_moderate_expm1(_polynomial(size - 1, form.erf_far))
    return (size < 1).choose(near, far).intrinsic("copysign", x)


def absolute(x: Vector) -> Vector:
    return x.intrinsic("fabs") if x.is_float else (x < 0).choose(-x, x)


def maximum(a: Vector, b: Vector) -> Vector:
    """A NaN in either wins."""
    return ((a > b) | a.differs(a)).choose(a, b)


def minimum(a: Vector, b: Vector) -> Vector:
    return ((a < b) | a.differs(a)).choose(a, b)


def fmod(a: Vector, b: Vector) -> Vector:
    return _from_libm("fmod", a, b) if a.is_float else b.differs(0).choose(a - a / b * b, 0)


def uniform(key: Vector, salt: Vector, index: Vector) -> Vector:
    def mix(x: Vector) -> Vector:
        for shift, multiplier in MIX_ROUNDS:
            x = (x ^ (x >> shift)) * multiplier
        return x

    stream = mix(mix(key.cast("uint32")) + salt.cast("uint32"))
    bits = mix(mix(index.cast("uint32") + stream) ^ stream)
    return (bits >> (32 - FRACTION_BITS)).cast("int32").cast("float32") * 2.0**-FRACTION_BITS


def _from_libm(name: str, *operands: Vector) -> Vector:
    """One call for each lane."""
    x = operands[0]
    name += "f" * (x.dtype == "float32")
    arguments = ([operand.lane(lane) for operand in operands] for lane in range(x.width))
    results = [call(x.builder, name, scalars[0].type, *scalars) for scalars in arguments]
    return Vector.from_lanes(x.builder, x.dtype, results, x.width)


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    **{f.__name__: f for f in (exp, expm1, log, log1p, tanh, sigmoid, erf, absolute)},
    **{f.__name__: f for f in (decay, maximum, minimum, fmod)},
    "relu": lambda x: _at_least(x, 0),
    "power": partial(_from_libm, "pow"),
    **{name: partial(Vector.intrinsic, name=name) for name in ("sqrt", "floor", "rint")},
    **{
        name: partial(_from_libm, name)
        for name in "sin cos tan asin acos atan sinh cosh asinh acosh atanh".split()  # noqa: SIM905
    },
}
