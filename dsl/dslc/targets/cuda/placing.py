"""Plans the arena again, after launches have been merged.

The blocks of a merged kernel are at different stages at once, so all its buffers are live together.
What stays in shared memory needs no place at all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dslc.kernels.program import Argument, Communicate, Instruction, Loop, Program, flatten
from dslc.passes.arena import Arena
from dslc.passes.memory_planning import Place


def places_in(steps: Sequence[Instruction]) -> Iterator[Place]:
    """Once for each use."""
    for step in flatten(tuple(steps)):
        used = (step.source, step.result) if isinstance(step, Communicate) else step.arguments
        yield from (argument.place for argument in used)


def place_again(program: Program, steps: tuple[Instruction, ...]) -> Program:
    """`program` with these steps. What a loop uses is live all through it."""
    touched = [
        [place for place in dict.fromkeys(places_in([step])) if place.kind == "temporary"]
        for step in steps
    ]
    last_use = {place: turn for turn, places in enumerate(touched) for place in places}
    arena = Arena()
    moved: dict[Place, Place] = {}
    for turn, places in enumerate(touched):
        for place in places:
            if place not in moved:
                moved[place] = replace(place, offset=arena.allocate(place.type.nbytes))
        for place in places:
            if last_use[place] == turn:
                arena.release(moved[place].offset, place.type.nbytes)

    def argument(old: Argument) -> Argument:
        return replace(old, place=moved.get(old.place, old.place))

    def instruction(step: Instruction) -> Instruction:
        if isinstance(step, Loop):
            return replace(step, steps=tuple(map(instruction, step.steps)))
        if isinstance(step, Communicate):
            return replace(step, source=argument(step.source), result=argument(step.result))
        return replace(step, arguments=tuple(map(argument, step.arguments)))

    return replace(program, steps=tuple(map(instruction, steps)), arena_bytes=arena.size)
