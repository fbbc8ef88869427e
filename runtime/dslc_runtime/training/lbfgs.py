"""Limited-memory BFGS over one flat vector of parameters."""

from collections import deque
from collections.abc import Callable, Mapping
from itertools import chain, count, takewhile

import numpy as np

from dslc_runtime.engine import Array
from dslc_runtime.training.line_search import Trial, strong_wolfe

LEAST_CURVATURE = 1e-10
STATE = "@lbfgs"  # in a checkpoint

Objective = Callable[[Array], tuple[float, Array]]


class Lbfgs:
    def __init__(self, history_size: int) -> None:
        self._pairs: deque[tuple[Array, Array, float]] = deque(maxlen=history_size)
        self._last: tuple[Array, Array] | None = None  # move, and the gradient before it

    def step(
        self, objective: Objective, rate: float, point: Array, loss: float, gradient: Array
    ) -> tuple[Array, float, Array]:
        """Move on from a point with this loss and gradient. Returns the same three for the next."""
        if not gradient.any():
            return point, loss, gradient
        length = rate
        if self._last is None:
            length *= min(1.0, 1.0 / float(np.abs(gradient).sum()))
        else:
            self._remember(self._last[0], gradient - self._last[1])
        direction = self._direction(gradient)

        def probe(length: float) -> Trial:
            loss, gradient = objective(point + length * direction)
            return Trial(length, loss, float(gradient @ direction), gradient)

        found = origin = Trial(0.0, loss, float(gradient @ direction), gradient)
        if origin.derivative <= 0:
            found = strong_wolfe(probe, origin, length, float(np.abs(direction).max()))
        move = found.length * direction
        self._last = move, gradient
        return point + move, found.loss, found.gradient

    def state(self) -> dict[str, Array]:
        """Each vector is a tensor of its own, so that neither saving nor resuming joins them."""
        pairs = [self._last, *(pair[:2] for pair in self._pairs)] if self._last else []
        return {f"{STATE}:{index}": vector for index, vector in enumerate(chain(*pairs))}

    def restore(self, state: Mapping[str, Array]) -> None:
        if STATE in state:  # format 1 has all the pairs in one tensor
            vectors = [vector.copy() for pair in state[STATE] for vector in pair]
        else:
            names = (f"{STATE}:{index}" for index in count())
            vectors = [state[name] for name in takewhile(state.__contains__, names)]
        if vectors:
            self._last, *pairs = zip(vectors[::2], vectors[1::2], strict=True)
            for move, change in pairs:
                self._remember(move, change)

    def _remember(self, move: Array, change: Array) -> None:
        curvature = float(change @ move)
        if curvature > LEAST_CURVATURE:
            self._pairs.append((move, change, curvature))

    def _direction(self, gradient: Array) -> Array:
        """The two-loop recursion: minus the gradient, times the estimated inverse Hessian."""
        direction = -gradient
        shares = []
        for move, change, curvature in reversed(self._pairs):
            shares.append(float(move @ direction) / curvature)
            direction -= shares[-1] * change
        if self._pairs:
            _, change, curvature = self._pairs[-1]
            direction *= curvature / float(change @ change)
        for (move, change, curvature), share in zip(self._pairs, reversed(shares), strict=True):
            direction += (share - float(change @ direction) / curvature) * move
        return direction
