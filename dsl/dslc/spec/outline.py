"""Where the keys, strings and brackets of valid JSON text are."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from dslc_runtime.problems import MOST_PROBLEMS, JsonPath

# A string, a bracket, or all that lies between them; so a long list of numbers is one token.
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}]|[^"\[\]{}]+')
_LINE_BREAK = re.compile(r"\r\n?|\n")


class Outline:
    """It reads only as far as it is asked to, since a refusal often concerns the start."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._lines: dict[JsonPath, int] = {}
        self._unread = _places(text)

    def __reduce__(self) -> tuple[type["Outline"], tuple[str]]:
        return Outline, (self._text,)

    def __contains__(self, path: JsonPath) -> bool:
        while path not in self._lines and (place := next(self._unread, None)):
            self._lines.setdefault(place.path, place.line)
        return path in self._lines

    def line(self, path: JsonPath) -> int:
        """The line of `path`, or of the nearest thing that holds it."""
        while path not in self and path:
            path = path[:-1]
        return self._lines.get(path, 1)

    def repeated_keys(self) -> list[tuple[JsonPath, int]]:
        """From now on, a repeated key's line is that of the copy that counts: its last."""
        repeats: list[tuple[JsonPath, int]] = []
        for place in _places(self._text) if _repeats_a_key(self._text) else ():
            self._lines[place.path] = place.line
            repeats += [(place.path, place.line)] * place.is_repeat
            if len(repeats) == MOST_PROBLEMS:
                break
        return repeats


@dataclass(frozen=True, slots=True)
class _Place:
    path: JsonPath
    line: int
    is_repeat: bool = False


@dataclass
class _Open:
    """An object or list whose closing bracket is still to come."""

    path: JsonPath
    step: str | int  # the current key, or index
    awaits_key: bool
    keys: set[str | int] = field(default_factory=set)


def _places(text: str) -> Iterator[_Place]:
    line = 1
    stack: list[_Open] = []
    for match in _TOKEN.finditer(text):
        token = match.group()
        top = stack[-1] if stack else None
        if token in "]}":
            stack.pop()
        elif token[0] not in '"[{':
            line += len(_LINE_BREAK.findall(token))
            if top and isinstance(top.step, int):
                top.step += token.count(",")
            elif top and "," in token:
                top.awaits_key = True
        elif top and top.awaits_key:
            top.step, top.awaits_key = json.loads(token), False
            yield _Place((*top.path, top.step), line, top.step in top.keys)
            top.keys.add(top.step)
        else:
            path = (*top.path, top.step) if top else ()
            if top is None or isinstance(top.step, int):
                yield _Place(path, line)
            if token in "[{":
                stack.append(_Open(path, 0 if token == "[" else "", token == "{"))


def _repeats_a_key(text: str) -> bool:
    """Far quicker than finding where."""
    repeats: list[bool] = []
    json.loads(text, object_pairs_hook=lambda pairs: repeats.append(len(dict(pairs)) < len(pairs)))
    return any(repeats)
