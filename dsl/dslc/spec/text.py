"""Parsing JSON text within limits."""

import json
import re
from typing import Any

from dslc_runtime.problems import Problem, SpecError

MOST_NESTING = 32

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


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [
            child for item in level for child in (item.values() if isinstance(item, dict) else item)
        ]
    return depth
