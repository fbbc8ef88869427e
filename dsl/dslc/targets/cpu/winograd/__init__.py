"""Winograd's minimal filtering (Lavin and Gray 2016), as a schedule for a product over windows.

A tile of m × m results, which sums over r × r taps, reads a square of the image whose side is
n = m + r - 1. Once that square and the taps are transformed, n² products do the work of m² r².
The sum over channels is then a matrix product at each of the n² points.

A weight's gradient is the same with the roles changed: the results are the kernel's few taps, and
the sum runs over tiles of the output's gradient.
"""

from dslc.targets.cpu.winograd.blocking import choose_blocking
from dslc.targets.cpu.winograd.nest import write_winograd
from dslc.targets.cpu.winograd.workspace import NAMES

__all__ = ["NAMES", "choose_blocking", "write_winograd"]
