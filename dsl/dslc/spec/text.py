"""JSON text: parsing it within limits, and finding the line that a path is on."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from dslc_runtime.problems import JsonPath, Problem, SpecError

MOST_BYTES = 8 * 2**20
MOST_NESTING = 32

# A string, a bracket, or all that lies between them; so a long list of numbers is one token.
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}]|[^"\[\]{}]+')
_LINE_BREAK = re.compile(r"\r\n?|\n")
_HINTS = {
    "/": "JSON has no comments; use a `description` key",
    "#": "JSON has no comments; use a `description` key",
    "'": "JSON needs straight double quotes",
    "“": "JSON needs straight double quotes",
    "}": "remove the comma before it",
    "]": "remove the comma before it",
}


def parse_json(text: str, origin: str) -> Any:
    """The value of `text`. Of a repeated key the last counts; `Outline` finds those."""
    too_deep = f"nested more than {MOST_NESTING} levels deep"
    try:
        value = json.loads(text, parse_float=_number)
        if re.search(r"(?i)\\ud[89a-f]|[\ud800-\udfff]", text):
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        hint = _HINTS.get(text[error.pos : error.pos + 1]) if "," not in error.msg else None
        message = f"not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}"
        problem = Problem((), f"{message}; {hint}" if hint else message, origin, error.lineno)
    except UnicodeEncodeError:
        problem = Problem((), "a string holds half of a surrogate pair, which is no text", origin)
    except ValueError:
        problem = Problem((), "a number has thousands of digits", origin)
    except RecursionError:
        problem = Problem((), too_deep, origin)
    else:
        if _depth(value) <= MOST_NESTING:
            return value
        problem = Problem((), too_deep, origin)
    raise SpecError([problem])


def _number(text: str) -> float:
    """As in JSON Schema, 64.0 and 1e3 are whole numbers."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def repeats_a_key(text: str) -> bool:
    """Far quicker than an `Outline`, which is needed only to say where."""
    repeats: list[bool] = []
    json.loads(text, object_pairs_hook=lambda pairs: repeats.append(len(dict(pairs)) < len(pairs)))
    return any(repeats)


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [
            child for item in level for child in (item.values() if isinstance(item, dict) else item)
        ]
    return depth


@dataclass
class _Open:
    """An object or list whose closing bracket is still to come."""

    path: JsonPath
    step: str | int  # the current key, or index
    awaits_key: bool
    keys: set[str | int] = field(default_factory=set)


@dataclass
class Outline:
    """Where the keys, strings and brackets of valid JSON text are."""

    lines: dict[JsonPath, int] = field(default_factory=dict)
    repeated: list[tuple[JsonPath, int]] = field(default_factory=list)

    @classmethod
    def of(cls, text: str) -> "Outline":
        outline, line = cls(), 1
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
                path = (*top.path, top.step)
                if top.step in top.keys:
                    outline.repeated.append((path, line))
                top.keys.add(top.step)
                outline.lines[path] = line
            else:
                path = (*top.path, top.step) if top else ()
                outline.lines.setdefault(path, line)
                if token in "[{":
                    stack.append(_Open(path, 0 if token == "[" else "", token == "{"))
        return outline

    def line(self, path: JsonPath) -> int:
        """The line of `path`, or of the nearest thing that holds it."""
        while path and path not in self.lines:
            path = path[:-1]
        return self.lines.get(path, 1)
