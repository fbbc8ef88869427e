"""Drawing a block once, however often it repeats."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import groupby

from dslc.draw.picture import Box, Frame

_IN_A_COPY = re.compile(r"(.+?)\.(\d{1,9})(?:[./].*)?", re.DOTALL)  # body.2.fc, /layer.2/Add


def fold_repeats(boxes: Sequence[Box]) -> list[Box]:
    """Of a run of equal copies, keeps the first, in a frame that counts them."""
    blocks: dict[str, dict[int, list[Box]]] = {}
    for box in boxes:
        if found := _IN_A_COPY.fullmatch(box.layer):
            blocks.setdefault(found[1], {}).setdefault(int(found[2]), []).append(box)

    frames: dict[Hashable, Frame] = {}
    drawn_as: dict[Hashable, Hashable] = {}  # from a box that is left out to the one that is drawn
    for block, copies in blocks.items():
        for run in _equal_runs(copies):
            first, *others = (copies[number] for number in run)
            title = f"{block}.{run[0]} to {run[-1]}  (× {len(run)})"
            frames |= {box.key: Frame((block, run[0]), title) for box in first if others}
            for copy in others:
                drawn_as |= {box.key: drawn.key for box, drawn in zip(copy, first, strict=True)}
    return [
        replace(
            box,
            sources=tuple(drawn_as.get(source, source) for source in box.sources),
            frames=(frames[box.key], *box.frames) if box.key in frames else box.frames,
        )
        for box in boxes
        if box.key not in drawn_as
    ]


def _equal_runs(copies: dict[int, list[Box]]) -> list[list[int]]:
    """Only copies of several boxes, each of which reads its neighbour's, make a run."""

    def signature(number: int) -> Hashable:
        boxes = copies[number]
        return tuple(box.signature for box in boxes) if len(boxes) > 1 else number

    def reads(number: int, other: int) -> bool:
        keys = {box.key for box in copies[other]}
        return any(keys.intersection(box.sources) for box in copies[number])

    runs: list[list[int]] = []
    for _, equal in groupby(sorted(copies), signature):
        first, *rest = equal
        runs.append([first])
        for number in rest:
            if number == runs[-1][-1] + 1 and reads(number, number - 1):
                runs[-1].append(number)
            else:
                runs.append([number])
    return runs
