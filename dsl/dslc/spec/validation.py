"""Pydantic's errors, retold in JSON's terms and at the paths that the user wrote."""

import json
import re
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from dslc.spec.document import child
from dslc_runtime.errors import did_you_mean
from dslc_runtime.problems import JsonPath, Problem

_EXPECTED = {
    "bool_type": "true or false",
    "dict_type": "an object",
    "float_type": "a number",
    "int_type": "a whole number",
    "list_type": "a list",
    "model_attributes_type": "an object",
    "model_type": "an object",
    "none_required": "null",
    "string_type": "text",
}
_BOUNDS = {
    "greater_than": ("above", "gt"),
    "greater_than_equal": ("at least", "ge"),
    "less_than": ("below", "lt"),
    "less_than_equal": ("at most", "le"),
}


def problems_of(failure: ValidationError, root: Any) -> list[Problem]:
    """A union reports on each alternative; keep what is said of the one that was meant."""
    by_path: dict[JsonPath, list[ErrorDetails]] = {}
    for error in _of_the_right_shape(failure.errors(include_url=False), root):
        by_path.setdefault(_path_of(error, root), []).append(error)
    holders = {path[:length] for path in by_path for length in range(len(path))}

    problems = []
    for path, errors in by_path.items():
        specific = [error for error in errors if _expected(error) is None]
        if specific:
            problems += [_specific(path, error) for error in specific]
        elif path not in holders:
            problems.append(Problem(path, _mismatch(errors)))
    return problems


def _of_the_right_shape(errors: list[ErrorDetails], root: Any) -> list[ErrorDetails]:
    """Where some alternatives have a `kind` and others do not, the object shows which is meant."""
    for error in list(errors):
        location = error["loc"]
        if error["type"] == "unknown_key" and location[-1] == "kind":
            location = location[:-1]
        elif error["type"] != "union_tag_not_found":
            continue
        label = location[-1] if location else None
        if isinstance(label, str) and not label.isidentifier():  # an alternative's own name
            others = [each for each in errors if each["loc"][: len(location)] != location]
            alternatives = [
                each for each in others if each["loc"][: len(location) - 1] == location[:-1]
            ]
            if any(_expected(each) is None for each in alternatives):
                errors = others
    return errors


def _path_of(error: ErrorDetails, root: Any) -> JsonPath:
    """Pydantic's location, less the names that it gives to the alternatives of unions."""
    value, tagged = root, False
    path: list[str | int] = []
    for position, step in enumerate(error["loc"]):
        last = position == len(error["loc"]) - 1
        if isinstance(value, dict) and value.get("kind") == step and not tagged and not last:
            tagged = True
        elif _holds(value, step) or (last and _may_be_absent(error, step)):
            path.append(step)
            value, tagged = child(value, step), False
    return tuple(path)


def _holds(value: Any, step: str | int) -> bool:
    if isinstance(value, list):
        return isinstance(step, int) and step < len(value)
    return isinstance(value, dict) and step in value


def _may_be_absent(error: ErrorDetails, step: str | int) -> bool:
    if error["type"] == "refused":
        return step in error["ctx"]["error"].path
    return error["type"] == "missing"


def _expected(error: ErrorDetails) -> str | None:
    if error["type"] == "literal_error":
        return str(error["ctx"]["expected"])
    return _EXPECTED.get(error["type"])


def _mismatch(errors: list[ErrorDetails]) -> str:
    given = errors[0]["input"]
    expected = " or ".join(dict.fromkeys(str(_expected(error)) for error in errors))
    message = f"expected {expected}, not {_shown(given)}"
    if isinstance(given, str) and (choices := expected.split("'")[1::2]):
        hint = did_you_mean(given, choices)
        return message + hint if hint.endswith("?") else message
    return message


def _specific(path: JsonPath, error: ErrorDetails) -> Problem:
    kind, context = error["type"], error.get("ctx", {})
    if kind == "missing":
        return Problem(path, "this key is required")
    if kind == "union_tag_not_found":
        return Problem((*path, "kind"), "this key is required")
    if kind == "union_tag_invalid":
        hint = did_you_mean(context["tag"], context["expected_tags"].split("'")[1::2])
        return Problem((*path, "kind"), f"unknown kind {context['tag'][:60]!r}{hint}")
    if kind in _BOUNDS:
        relation, key = _BOUNDS[kind]
        return Problem(path, f"must be {relation} {context[key]}, not {_shown(error['input'])}")
    if kind in ("too_short", "string_too_short") and context["min_length"] == 1:
        return Problem(path, "must not be empty")
    message = error["msg"].removeprefix("Value error, ").replace(" after validation", "")
    return Problem(path, re.sub(r"^(Input|List|String) should", "must", message))


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 60 else f"{text[:60]}…"
