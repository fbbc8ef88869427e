"""Nested blocks of Python source, which can still be added to while those inside them are open."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field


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
