"""Where a program's temporaries lie in the caller's memory, whatever its sizes are.

Those whose bytes are multiples of the same thing, such as the rows, share an arena that is planned
in units of it. So every offset, and the total, is a polynomial that a macro can hold.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate

from dslc.kernels.program import Program, lifetimes
from dslc.passes.memory_planning import Place
from dslc.sizes import Size
from dslc.sizes.expression import terms_of
from dslc.sizes.polynomials import common_factor
from dslc_runtime.execution.arena import assign_offsets
from dslc_runtime.execution.state import ALIGNMENT


@dataclass(frozen=True)
class Workspace:
    """A buffer starts at the cache line that holds its offset. A list's are a `stride` apart."""

    offsets: dict[Place, Size]
    bytes: Size


def stride(place: Place) -> Size:
    return place.type.nbytes + ALIGNMENT


def plan_workspace(program: Program) -> Workspace:
    spans = lifetimes(program)
    arenas: dict[Size, dict[Place, int]] = defaultdict(dict)
    for place in spans:
        units = common_factor(terms_of(place.type.nbytes))
        arenas[place.type.nbytes // units if units else 1][place] = units * (place.count or 1)

    offsets: dict[Place, Size] = {}
    end: Size = 0
    for unit, places in arenas.items():
        starts, units = assign_offsets([(n, spans[x]) for x, n in places.items()], pads=False)
        # A line between each start and the next leaves room to round every address down.
        counts = dict(
            sorted((start, x.count or 1) for x, start in zip(places, starts, strict=True))
        )
        lines = dict(zip(counts, accumulate(counts.values(), initial=1), strict=False))
        for place, start in zip(places, starts, strict=True):
            offsets[place] = end + unit * start + ALIGNMENT * lines[start]
        end += unit * units + ALIGNMENT * sum(counts.values())
    return Workspace(offsets, end)
