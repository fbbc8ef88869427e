"""The header of types and routines that some kernels need, and no others.

A routine's name says all about it: `exp_f32x8`, `cast_f32x8_from_u8`, `multiply_6x16_f32x8`. The
files in `routines/` hold a template for each, under a line `/// name: tags`. The first template
whose tags all fit the name's types is filled in, and then so are those that it calls.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from dslc.targets.c.placeholders import Routine, fill
from dslc.targets.c.types import ELEMENT_PATTERN, TYPE_PATTERN, Type

_ROUTINES = files("dslc.targets.c") / "routines"
_NAME = re.compile(
    rf"\b(?:(?P<name>\w+?)_(?:(?P<rows>\d+)x(?P<columns>\d+)_)?)??(?P<type>{TYPE_PATTERN})"
    rf"(?P<sources>(?:_from_(?:{ELEMENT_PATTERN}))*)(?:_by_(?P<dot>dot_\w+))?\b"
)


def header_for(sources: Iterable[str]) -> str:
    """The sources must have no comments, which could hold any text."""
    definitions: dict[str, str] = {}

    def define_all(source: str, but: str = "") -> None:
        for match in _NAME.finditer(source):
            if match[0] not in (*definitions, but, "bool"):
                text = _definition(match[0])
                define_all(text, but=match[0])
                definitions[match[0]] = text

    for source in sources:
        define_all(source)
    typedefs = [text for name, text in definitions.items() if "_" not in name]
    routines = [text for name, text in definitions.items() if "_" in name]
    base = (_ROUTINES / "base.h").read_text(encoding="utf-8")
    return "\n".join([base, *["".join(typedefs)] * bool(typedefs), *routines])


@cache
def _definition(name: str) -> str:
    match = _NAME.fullmatch(name)
    assert match is not None
    kind = Type.named(match["type"])
    sources = tuple(kind.of(Type.named(x).dtype.name) for x in match["sources"].split("_from_")[1:])
    shape = int(match["rows"] or 0), int(match["columns"] or 0)
    routine = Routine(name, match["name"] or "type", kind, sources, *shape, match["dot"])
    for tags, template in _templates()[routine.function]:
        if tags <= routine.tags:
            return fill(template, routine)
    raise AssertionError(f"no template fits {name}")


@cache
def _templates() -> dict[str, list[tuple[frozenset[str], str]]]:
    templates = defaultdict(list)
    for file in sorted(_ROUTINES.iterdir(), key=lambda file: file.name):
        for section in re.split(r"(?m)^/// ", file.read_text(encoding="utf-8"))[1:]:
            heading, _, template = section.partition("\n")
            functions, _, tags = heading.partition(":")
            for function in functions.split():
                templates[function].append((frozenset(tags.split()), template.strip() + "\n"))
    return templates
