"""Boxes, arrows and frames, and their text in DOT."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from html import escape
from itertools import count

LONGEST_LINE = 48


class Role(Enum):
    """What a box stands for, and its colour."""

    INPUT = "#e3f2e1"
    HEAVY = "#d6e6fa"  # has weights, or multiplies matrices
    LIGHT = "#ffffff"
    OUTPUT = "#fdeccd"


@dataclass(frozen=True)
class Frame:
    key: Hashable
    title: str
    filled: bool = False


@dataclass(frozen=True)
class Box:
    key: Hashable
    title: str
    details: tuple[str, ...]
    role: Role
    sources: tuple[Hashable, ...] = ()
    frames: tuple[Frame, ...] = ()  # outermost first
    layer: str = ""
    signature: Hashable = None  # equal in each copy of a repeated block


def dot_text(title: str, boxes: Sequence[Box]) -> str:
    names = {box.key: f"n{number}" for number, box in enumerate(boxes)}
    arrows = [
        f"{names[source]} -> {names[box.key]}"
        for box in boxes
        for source in dict.fromkeys(box.sources)
        if source in names
    ]
    lines = [
        f"graph [label=<<b>{_text(title)}</b>> labelloc=t fontname=Helvetica fontsize=14"
        " ranksep=0.28 nodesep=0.25 newrank=true]",
        'node [shape=box style="rounded,filled" color="#5b6675" fontname=Helvetica fontsize=11'
        ' height=0.3 margin="0.1,0.04"]',
        'edge [color="#5b6675" arrowsize=0.6]',
        *_framed(boxes, names, depth=0, numbers=count()),
        *arrows,
    ]
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _framed(
    boxes: Sequence[Box], names: dict[Hashable, str], depth: int, numbers: Iterator[int]
) -> Iterator[str]:
    inside: dict[Frame, list[Box]] = {}
    for box in boxes:
        if len(box.frames) > depth:
            inside.setdefault(box.frames[depth], []).append(box)
        else:
            small = (f'<font point-size="9">{_text(line)}</font>' for line in box.details if line)
            label = "<br/>".join([f"<b>{_text(box.title)}</b>", *small])
            yield f'{names[box.key]} [label=<{label}> fillcolor="{box.role.value}"]'
    for frame, members in inside.items():
        style = '"rounded,filled" fillcolor="#f3f4f6"' if frame.filled else '"rounded,dashed"'
        yield f"subgraph cluster_{next(numbers)} {{"
        yield f"  graph [label=<{_text(frame.title)}> labeljust=l fontsize=10]"
        yield f'  graph [color="#8b95a3" style={style}]'
        yield from (f"  {line}" for line in _framed(members, names, depth + 1, numbers))
        yield "}"


def _text(text: str) -> str:
    """Any text as part of a label, where Graphviz reads markup, and escapes such as `\\N`."""
    if len(text) > LONGEST_LINE:
        text = f"…{text[1 - LONGEST_LINE :]}"
    printable = "".join(c if c.isprintable() else "\ufffd" for c in text).strip() or "\ufffd"
    return escape(printable).replace("\\", "\\\\").replace("]", "&#93;")


def shape_text(shape: Sequence[int | str]) -> str:
    return " × ".join(map(str, shape)) or "scalar"
