"""Nested blocks of Python source, which can still be added to while those inside them are open."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

LINE_LENGTH = 100


@dataclass(eq=False)
class Block:
    """With no header, a block's lines are not indented."""

    header: str = ""
    lines: list[str | Block] = field(default_factory=list)

    def render(self, indent: str = "") -> Iterator[str]:
        if self.header:
            yield f"{indent}{self.header}:"
            indent += "    "
        for line in self.lines:
            yield from line.render(indent) if isinstance(line, Block) else [indent + line]


def call_lines(function: str, arguments: Sequence[str], indent: int = 0) -> list[str]:
    """`function(arguments)`, on as few lines as fit."""
    room = LINE_LENGTH - indent - 1
    whole = f"{function}({', '.join(arguments)})"
    if len(whole) <= room:
        return [whole]
    filled: list[str] = []
    for argument in arguments:
        if not filled or len(filled[-1]) + len(argument) >= room:
            filled.append("   ")
        filled[-1] += f" {argument},"
    return [f"{function}(", *filled, ")"]
