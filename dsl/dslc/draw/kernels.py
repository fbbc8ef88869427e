"""Drawing a kernel in few boxes."""

import textwrap
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from dslc.draw.picture import Box, Role

LINE_WIDTH = 32
MOST_LINES = 6


def merge_light_boxes(boxes: Sequence[Box]) -> tuple[list[Box], dict[Hashable, Hashable]]:
    """One box for all that a kernel does before its product, and one for all that it does after.

    Also gives, for each box, the key of the one that now stands for it.
    """
    products_after: dict[Hashable, int] = defaultdict(int)
    for box in reversed(boxes):
        for source in box.sources:
            through_this = products_after[box.key] + (box.role is Role.HEAVY)
            products_after[source] = max(products_after[source], through_this)
    groups: dict[Hashable, list[Box]] = defaultdict(list)
    for box in boxes:
        stage = (products_after[box.key], box.frames)
        groups[box.key if box.role is Role.HEAVY else stage].append(box)
    merged_into = {box.key: group[-1].key for group in groups.values() for box in group}
    return [_merged(group, merged_into) for group in groups.values()], merged_into


def _merged(group: Sequence[Box], merged_into: dict[Hashable, Hashable]) -> Box:
    last = group[-1]
    sources = [merged_into.get(source, source) for box in group for source in box.sources]
    merged = replace(last, sources=tuple(source for source in sources if source != last.key))
    if len(group) == 1:
        return merged
    titles = [box.title for box in group]
    lines = textwrap.wrap(", ".join(titles), LINE_WIDTH, max_lines=MOST_LINES, placeholder=" …")
    return replace(
        merged,
        title=f"{len(group)} operations",
        details=(*lines, last.details[-1]),
        signature=tuple(box.signature for box in group),
    )
