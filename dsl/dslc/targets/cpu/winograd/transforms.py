"""The three transforms along one axis, as statements of the loop IR.

They are those of Toom–Cook multiplication, at the points 0, pairs ±p, and infinity. The two points
of a pair share their terms, but for the sign of the odd ones.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from numpy.polynomial import polynomial

from dslc.targets.cpu import loops as ir

# For each side of a square. With 1 and 2, the rounding error is over twice as large.
POINTS = {4: (1.0,), 6: (0.625, 1.5)}

Name = Callable[[str, ir.Value], ir.Value]  # assigns a value to a variable


def evaluate(values: Sequence[ir.Value], side: int, name: Name) -> list[ir.Value]:
    """For the taps: their polynomial at each point."""
    pairs = [[point**power for power in range(len(values))] for point in POINTS[side]]
    return [values[0], *_in_pairs(pairs, values, name), values[-1]]


def interpolate_transposed(values: Sequence[ir.Value], side: int, name: Name) -> list[ir.Value]:
    """For the image: its sum with the coefficients of each point's Lagrange polynomial."""
    points = [0.0, *(sign * point for point in POINTS[side] for sign in (1, -1))]

    def lagrange(point: float) -> list[float]:
        basis = polynomial.polyfromroots([each for each in points if each != point])
        return [*map(float, basis / polynomial.polyval(point, basis)), 0.0]

    at_infinity = [*map(float, polynomial.polyfromroots(points))]
    pairs = _in_pairs([*map(lagrange, POINTS[side])], values, name)
    return [_dot(lagrange(0)[::2], values[::2]), *pairs, _dot(at_infinity[1::2], values[1::2])]


def evaluate_transposed(values: Sequence[ir.Value], count: int, name: Name) -> list[ir.Value]:
    """For the sums at the points: `count` results."""
    first, *paired, last = values
    pairs = list(enumerate(zip(paired[::2], paired[1::2], strict=True)))
    even = [name(f"even{n}", _call("add", *pair)) for n, pair in pairs]
    odd = [name(f"odd{n}", _call("sub", *pair)) for n, pair in pairs]
    results = [
        _dot([point**power for point in POINTS[len(values)]], odd if power % 2 else even)
        for power in range(count)
    ]
    results[0] = _call("add", first, results[0])
    results[-1] = _call("add", results[-1], last)
    return results


def _in_pairs(
    rows: Sequence[Sequence[float]], values: Sequence[ir.Value], name: Name
) -> list[ir.Value]:
    results = []
    for n, row in enumerate(rows):
        even = name(f"even{n}", _dot(row[::2], values[::2]))
        odd = name(f"odd{n}", _dot(row[1::2], values[1::2]))
        results += [_call("add", even, odd), _call("sub", even, odd)]
    return results


def _dot(factors: Sequence[float], values: Sequence[ir.Value]) -> ir.Value:
    terms = [
        x if factor == 1 else _call("mul", x, ir.Constant(float(x.dtype.type(factor)), x.dtype))
        for factor, x in zip(factors, values, strict=True)
        if factor != 0
    ]
    return reduce(lambda a, b: _call("add", a, b), terms)


def _call(function: str, a: ir.Value, b: ir.Value) -> ir.Value:
    return ir.Call(function, (a, b), a.dtype)
