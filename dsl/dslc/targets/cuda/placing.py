"""Plans the arena again, after launches have been merged.

The blocks of a merged kernel are at different stages at once, so all its buffers are live together.
What stays in shared memory needs no place at all.
"""

from dataclasses import replace

from dslc.kernels.program import (
    Argument,
    Communicate,
    Instruction,
    Loop,
    Program,
    places_in,
)
from dslc.passes.memory_planning import assign_offsets


def place_again(program: Program, steps: tuple[Instruction, ...]) -> Program:
    """`program` with these steps. What a loop uses is live all through it."""
    offsets, arena_bytes = assign_offsets([places_in([step]) for step in steps])
    moved = {place: replace(place, offset=offset) for place, offset in offsets.items()}

    def argument(old: Argument) -> Argument:
        return replace(old, place=moved.get(old.place, old.place))

    def instruction(step: Instruction) -> Instruction:
        if isinstance(step, Loop):
            return replace(step, steps=tuple(map(instruction, step.steps)))
        if isinstance(step, Communicate):
            return replace(step, source=argument(step.source), result=argument(step.result))
        return replace(step, arguments=tuple(map(argument, step.arguments)))

    return replace(program, steps=tuple(map(instruction, steps)), arena_bytes=arena_bytes)
