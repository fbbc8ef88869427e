"""Sharing a kernel's loops among threads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dslc.sizes import Size, lowest_estimate
from dslc.targets.cpu.indices import Index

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


def unravel(task: Index, counts: Sequence[int]) -> list[Index]:
    """Each loop's position in a flat `task`."""
    positions: list[Index] = []
    for number, count in enumerate(counts):
        quotient = task // math.prod(counts[number + 1 :])
        wraps = math.prod(counts[:number]) != 1
        positions.append(0 if count == 1 else quotient % count if wraps else quotient)
    return positions
