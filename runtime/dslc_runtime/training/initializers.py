"""Drawing a parameter's first values, with the distributions of `torch.nn.init`."""

from __future__ import annotations  # NumPy imports its random module only on first use

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dslc_runtime.engine import Array
from dslc_runtime.plan import Shape, Tensor

Initializer = Callable[["np.random.Generator", Shape], Array]

PIECE = 1 << 15  # numbers drawn at a time, in float64; the stream is the same for any


@dataclass(frozen=True)
class Draw:
    """An initializer as plain values, so that an emitted project can draw for another seed."""

    distribution: str
    arguments: tuple[float, ...] = ()
    zero_rows: tuple[int, ...] = ()
    stacked: bool = False  # whether the first axis counts an ensemble's members

    def __call__(self, random: np.random.Generator, shape: Shape, dtype: str = "float64") -> Array:
        if self.stacked:
            alone = replace(self, stacked=False)
            return np.stack([alone(random, shape[1:], dtype) for _ in range(shape[0])])
        values = np.empty(shape, dtype)
        if self.distribution == "orthogonal":
            values[...] = _orthogonal(random, shape)
        else:
            sample, flat = _SAMPLERS[self.distribution], values.reshape(-1)
            for start in range(0, flat.size, PIECE):
                piece = flat[start : start + PIECE]
                piece[:] = sample(random, *self.arguments, shape, piece.size)
        for row in self.zero_rows:
            values[row] = 0
        return values


def draw_parameter(start: Initializer, name: str, tensor: Tensor, seed: int) -> Array:
    """Each parameter has its own random stream, so that no layer's values depend on others."""
    random = np.random.default_rng([seed, zlib.crc32(name.encode())])
    if isinstance(start, Draw):
        return start(random, tensor.shape, tensor.dtype)
    return np.array(start(random, tensor.shape), tensor.dtype, order="C")


def fans(shape: Shape) -> tuple[int, int]:
    """The fan in and fan out of a weight `[out, in, *kernel]`."""
    kernel = math.prod(shape[2:])
    return shape[1] * kernel, shape[0] * kernel


def _xavier_uniform(random: np.random.Generator, shape: Shape, count: int) -> Array:
    bound = math.sqrt(6 / sum(fans(shape)))
    return random.uniform(-bound, bound, count)


def _xavier_normal(random: np.random.Generator, shape: Shape, count: int) -> Array:
    return random.normal(0.0, math.sqrt(2 / sum(fans(shape))), count)


def _kaiming_uniform(random: np.random.Generator, shape: Shape, count: int) -> Array:
    bound = math.sqrt(6 / fans(shape)[0])
    return random.uniform(-bound, bound, count)


def _kaiming_normal(random: np.random.Generator, shape: Shape, count: int) -> Array:
    return random.normal(0.0, math.sqrt(2 / fans(shape)[0]), count)


def _orthogonal(random: np.random.Generator, shape: Shape) -> Array:
    rows, columns = shape[0], math.prod(shape[1:])
    q, r = np.linalg.qr(random.normal(size=(max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))  # makes the draw uniform over orthogonal matrices
    return (q if rows >= columns else q.T).reshape(shape)


def _step_biases(
    random: np.random.Generator, low: float, high: float, _: Shape, count: int
) -> Array:
    """Biases whose softplus is log-uniform."""
    return np.log(np.expm1(np.exp(random.uniform(math.log(low), math.log(high), count))))


# Each gives `count` of the numbers of a tensor, which are independent.
_SAMPLERS: dict[str, Callable[..., Array]] = {
    "uniform": lambda random, low, high, _, count: random.uniform(low, high, count),
    "normal": lambda random, std, _, count: random.normal(0.0, std, count),
    "xavier_uniform": _xavier_uniform,
    "xavier_normal": _xavier_normal,
    "kaiming_uniform": _kaiming_uniform,
    "kaiming_normal": _kaiming_normal,
    "step_biases": _step_biases,
}
