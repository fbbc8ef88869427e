"""Sharing a kernel's loops among threads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dslc.sizes import Size, lowest_estimate, operand

ENOUGH_TASKS = 16


@dataclass(frozen=True)
class Work:
    """How finely a kernel can be shared, and its rough time on one thread."""

    tasks: Size
    cycles: float  # at typical sizes


def shared_prefix(counts: Sequence[int]) -> int:
    """How many of a nest's outer loops to run as one loop of tasks, so that it divides evenly."""
    enough = (
        n for n in range(len(counts)) if lowest_estimate(math.prod(counts[:n])) >= ENOUGH_TASKS
    )
    return next(enough, len(counts))


def digits_of_task(counts: Sequence[int]) -> list[str]:
    """Source for each loop's position in the flat `task`."""
    digits = []
    for number, count in enumerate(counts):
        below = math.prod(counts[number + 1 :])
        wraps = math.prod(counts[:number]) != 1
        digit = "task" + f" // {operand(below)}" * (below != 1) + f" % {operand(count)}" * wraps
        digits.append(digit if count != 1 else "0")
    return digits
