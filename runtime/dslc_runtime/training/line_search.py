"""A search for a step that meets the strong Wolfe conditions.

These are algorithms 3.5 and 3.6 of Nocedal and Wright's Numerical Optimization. The constants and
safeguards are those that PyTorch uses, so that both take the same steps.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from dslc_runtime.engine import Array

SUFFICIENT_DECREASE = 1e-4
CURVATURE = 0.9
MOST_RETRIES = 25
SMALLEST_MOVE = 1e-9


@dataclass(frozen=True)
class Trial:
    """The objective at a distance `length` along the search direction."""

    length: float
    loss: float
    derivative: float
    gradient: Array


def strong_wolfe(
    probe: Callable[[float], Trial], origin: Trial, length: float, reach: float
) -> Trial:
    """Search from `origin`, trying `length` first. `reach` is the direction's largest entry."""
    previous, trial = origin, probe(length)
    for retry in range(MOST_RETRIES):
        if _fails_armijo(origin, trial) or (retry > 1 and trial.loss >= previous.loss):
            break
        if _is_flat(origin, trial):
            return trial
        if trial.derivative >= 0:
            break
        nearest = trial.length + 0.01 * (trial.length - previous.length)
        previous, trial = trial, probe(_cubic_minimum(previous, trial, nearest, trial.length * 10))
    else:
        return _by_loss(origin, trial)[0]
    return _zoom(probe, origin, *_by_loss(previous, trial), MOST_RETRIES - retry, reach)


def _zoom(
    probe: Callable[[float], Trial],
    origin: Trial,
    best: Trial,
    other: Trial,
    retries: int,
    reach: float,
) -> Trial:
    """Narrow an interval that is known to hold an acceptable step."""
    was_near_an_end = False
    for _ in range(retries):
        low, high = sorted((best.length, other.length))
        if (high - low) * reach < SMALLEST_MOVE:
            break
        length = _cubic_minimum(best, other, low, high)
        margin = 0.1 * (high - low)
        near_an_end = min(high - length, length - low) < margin
        if near_an_end and (was_near_an_end or length in (low, high)):
            length = high - margin if high - length < length - low else low + margin
            near_an_end = False
        was_near_an_end = near_an_end

        trial = probe(length)
        if _fails_armijo(origin, trial) or trial.loss >= best.loss:
            best, other = _by_loss(best, trial)
        elif _is_flat(origin, trial):
            return trial
        elif trial.derivative * (other.length - best.length) >= 0:
            best, other = trial, best
        else:
            best = trial
    return best


def _fails_armijo(origin: Trial, trial: Trial) -> bool:
    """The loss fell too little, or is not a number at all."""
    return not trial.loss <= origin.loss + SUFFICIENT_DECREASE * trial.length * origin.derivative


def _is_flat(origin: Trial, trial: Trial) -> bool:
    return abs(trial.derivative) <= -CURVATURE * origin.derivative


def _by_loss(first: Trial, second: Trial) -> tuple[Trial, Trial]:
    return (second, first) if second.loss < first.loss else (first, second)


def _cubic_minimum(one: Trial, other: Trial, low: float, high: float) -> float:
    """The minimum in [low, high] of the cubic through two trials, or else the middle."""
    left, right = (one, other) if one.length <= other.length else (other, one)
    try:
        width = right.length - left.length
        bend = left.derivative + right.derivative - 3 * (right.loss - left.loss) / width
        root = math.sqrt(bend * bend - left.derivative * right.derivative)
        back = (right.derivative + root - bend) / (right.derivative - left.derivative + 2 * root)
    except (ValueError, ZeroDivisionError):
        return (low + high) / 2
    length = right.length - width * back
    return min(max(length, low), high) if math.isfinite(length) else (low + high) / 2
