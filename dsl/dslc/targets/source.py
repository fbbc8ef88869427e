"""Nested blocks of Python source, which can still be added to while those inside them are open."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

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
    return [f"{function}(", *filled_lines(arguments, room), ")"]


def filled_lines(items: Sequence[str], room: int) -> list[str]:
    """The items of a call or a list, indented, and as many to a line as fit."""
    filled: list[str] = []
    for item in items:
        if not filled or len(filled[-1]) + len(item) + 2 > room:
            filled.append("   ")
        filled[-1] += f" {item},"
    return filled


def wrapped(line: str, only_in_brackets: bool) -> Iterator[str]:
    """Breaks a long line of code after a comma or before an operator, in the fewest brackets."""
    if len(line) <= LINE_LENGTH:
        yield line
        return
    depths = list(accumulate((c in "([") - (c in ")]") for c in line))
    gaps = [gap.start() for gap in re.finditer(r"(?<=,) | (?=[-+*/&|?:]+ )", line)]
    hanging = " " * (len(line) - len(line.lstrip()) + 4)
    start, lead = 0, ""
    while (end := start + LINE_LENGTH - len(lead)) < len(line):
        near = [at for at in gaps if end - 50 < at <= end and depths[at] >= only_in_brackets]
        if not (near := [at for at in near if at > start]):
            break
        at = max(near, key=lambda at: (-depths[at], at))
        yield lead + line[start:at]
        start, lead = at + 1, hanging
    yield lead + line[start:]


def printable(text: str) -> str:
    """For a comment: line breaks and other invisible characters are spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def import_lines(package: str, intrinsics: frozenset[str], source: str) -> str:
    """The imports of a target's `kernel`, and of the intrinsics that `source` uses."""
    used = sorted(intrinsics & {*re.findall(r"\w+", re.sub(r"(?m)^#.*", "", source))})
    language = [f"from {package}.language import (", *filled_lines(used, LINE_LENGTH), ")"]
    return "\n".join([f"from {package}.kernel import kernel", *language * bool(used), ""])
