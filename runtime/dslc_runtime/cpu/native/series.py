"""The coefficients of the vectorised exp, log and erf, in each float format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Series:
    integer: str
    fraction_bits: int
    bias: int
    ln2: tuple[float, float]  # in two parts, so that a whole multiple of the first is exact
    exp_terms: int
    log_terms: int
    exp2: Sequence[float]  # 2^x, for x within ½ of 0
    erf_near: Sequence[float]  # erf(x) / x - 1, in x², for x below 1: a Chebyshev fit
    erf_far: Sequence[float]  # log(erfc(x)), in x - 1: least squares, weighted by erfc
    erf_limit: float  # beyond it, erf rounds to 1

    @property
    def exp(self) -> list[float]:
        """(exp(r) - 1 - r) / r², in r."""
        return [1 / math.factorial(k) for k in range(2, self.exp_terms + 1)]

    @property
    def log(self) -> list[float]:
        """(2 atanh(s) - 2s) / s³, in s²."""
        return [2 / (2 * k + 3) for k in range(self.log_terms)]


# fmt: off
SERIES = {
    "float32": Series(
        "int32", 23, 127, (0.693359375, -2.1219444005469057e-4), 7, 4,
        (1.0, 0.693147, 0.24022242, 0.055507336, 0.009671513, 0.0013264727),  # minimax
        (0.12837916584835093, -0.37612626666720334, 0.11283594715160218, -0.026854212010626412,
         0.005189087423433974, -0.000801686428716587, 7.875875062685488e-05),
        (-1.8496055160142288, -2.638966857258258, -0.843117797476498, -0.04150305347580508,
         0.009895253011698277, -0.0018296356919530474, 0.0001865517095990864),
        4.0,
    ),
    "float64": Series(
        "int64", 52, 1023, (0.6931471803691238, 1.9082149292705877e-10), 13, 10,
        [math.log(2) ** k / math.factorial(k) for k in range(14)],
        (0.1283791670955126, -0.3761263890318375, 0.11283791670954879, -0.026866170645076792,
         0.0052239776248180145, -0.000854832698083379, 0.0001205533111164271,
         -1.4925595266831182e-05, 1.6461000484121368e-06, -1.6350312701054695e-07,
         1.4659775274047436e-08, -1.1372848856791674e-09, 5.957176147748911e-11),
        (-1.8496055099332491, -2.638967514234536, -0.8431072563716232, -0.041561097786375754,
         0.010033822794498883, -0.001977887171126282, 0.0002372633908069952, 2.643184125210564e-05,
         -2.7441474667167517e-05, 9.982187763425292e-06, -2.420856305183517e-06,
         4.0036655677456545e-07, -3.790491640479317e-08, 1.7868586323709235e-10,
         3.875894277481848e-10, -3.099752121559921e-11),
        6.0,
    ),
}
# fmt: on
