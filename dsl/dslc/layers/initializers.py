"""How parameters start, with the distributions of `torch.nn.init`."""

from __future__ import annotations  # NumPy imports its random module only on first use

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from dslc.ir import Shape
from dslc_runtime.engine import Array

Initializer = Callable[["np.random.Generator", Shape], Array]

InitName = Literal[
    "xavier_uniform",
    "xavier_normal",
    "kaiming_uniform",
    "kaiming_normal",
    "orthogonal",
    "uniform",
    "normal",
    "zeros",
    "ones",
]


def constant(value: float | Array) -> Initializer:
    return lambda _, shape: np.broadcast_to(value, shape)


def uniform(low: float, high: float) -> Initializer:
    return lambda random, shape: random.uniform(low, high, shape)


def normal(std: float) -> Initializer:
    return lambda random, shape: random.normal(0.0, std, shape)


def fan_in_uniform(fan_in: int) -> Initializer:
    """PyTorch's default for the weights and biases of linear, convolution and recurrent layers."""
    bound = 1 / math.sqrt(fan_in)
    return uniform(-bound, bound)


def with_zero_row(start: Initializer, row: int) -> Initializer:
    def draw(random: np.random.Generator, shape: Shape) -> Array:
        values = np.array(start(random, shape))
        values[row] = 0
        return values

    return draw


def fans(shape: Shape) -> tuple[int, int]:
    """The fan in and fan out of a weight `[out, in, *kernel]`."""
    kernel = math.prod(shape[2:])
    return shape[1] * kernel, shape[0] * kernel


def xavier_uniform(random: np.random.Generator, shape: Shape) -> Array:
    bound = math.sqrt(6 / sum(fans(shape)))
    return random.uniform(-bound, bound, shape)


def xavier_normal(random: np.random.Generator, shape: Shape) -> Array:
    return random.normal(0.0, math.sqrt(2 / sum(fans(shape))), shape)


def kaiming_uniform(random: np.random.Generator, shape: Shape) -> Array:
    bound = math.sqrt(6 / fans(shape)[0])
    return random.uniform(-bound, bound, shape)


def kaiming_normal(random: np.random.Generator, shape: Shape) -> Array:
    return random.normal(0.0, math.sqrt(2 / fans(shape)[0]), shape)


def orthogonal(random: np.random.Generator, shape: Shape) -> Array:
    rows, columns = shape[0], math.prod(shape[1:])
    q, r = np.linalg.qr(random.normal(size=(max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))  # makes the draw uniform over orthogonal matrices
    return (q if rows >= columns else q.T).reshape(shape)


zeros = constant(0.0)
ones = constant(1.0)

FOR_ANY_SHAPE: dict[str, Initializer] = {
    "uniform": uniform(0.0, 1.0),
    "normal": normal(1.0),
    "zeros": zeros,
    "ones": ones,
}
BY_NAME: dict[str, Initializer] = {
    "xavier_uniform": xavier_uniform,
    "xavier_normal": xavier_normal,
    "kaiming_uniform": kaiming_uniform,
    "kaiming_normal": kaiming_normal,
    "orthogonal": orthogonal,
    **FOR_ANY_SHAPE,
}
