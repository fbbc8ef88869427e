"""Offsets in one block of memory, for tensors that come and go."""

import bisect
from collections import defaultdict
from collections.abc import Sequence

from dslc_runtime.execution.state import ALIGNMENT, PAGE, SKEW_LINES


class Arena:
    """Best fit. `size` is the most that was ever needed."""

    def __init__(self, pads: bool = True) -> None:
        self.size = 0
        self._padded = _padded if pads else lambda nbytes: max(1, nbytes)
        self._gaps: list[tuple[int, int]] = []  # (start, end), sorted and never adjacent

    def allocate(self, nbytes: int) -> int:
        nbytes = self._padded(nbytes)
        fitting = [gap for gap in self._gaps if gap[1] - gap[0] >= nbytes]
        at_end = [gap for gap in self._gaps[-1:] if gap[1] == self.size]
        start = end = self.size
        if fitting or at_end:
            start, end = min(fitting or at_end, key=lambda gap: gap[1] - gap[0])
            self._gaps.remove((start, end))
        if start + nbytes < end:
            bisect.insort(self._gaps, (start + nbytes, end))
        self.size = max(self.size, start + nbytes)
        return start

    def release(self, start: int, nbytes: int) -> None:
        end = start + self._padded(nbytes)
        for gap in [gap for gap in self._gaps if gap[1] == start or gap[0] == end]:
            self._gaps.remove(gap)
            start, end = min(start, gap[0]), max(end, gap[1])
        bisect.insort(self._gaps, (start, end))


def assign_offsets(
    tensors: Sequence[tuple[int, tuple[int, int]]], pads: bool = True
) -> tuple[list[int], int]:
    """From each tensor's bytes, and its first and last turn: its offset, and the arena's size."""
    starting, ending = defaultdict(list), defaultdict(list)
    for number, (_, (first, last)) in enumerate(tensors):
        starting[first].append(number)
        ending[last].append(number)
    arena, offsets = Arena(pads), [0] * len(tensors)
    for turn in sorted({*starting, *ending}):
        for number in starting[turn]:
            offsets[number] = arena.allocate(tensors[number][0])
        for number in ending[turn]:
            arena.release(offsets[number], tensors[number][0])
    return offsets, arena.size


def _padded(nbytes: int) -> int:
    lines = max(1, -(-nbytes // ALIGNMENT))
    return (lines + SKEW_LINES * (nbytes >= PAGE)) * ALIGNMENT
