"""`--set a.b=VALUE`: changes to a spec's JSON, made before it is validated."""

import json
from typing import Any

from dslc.options import OptionError
from dslc.spec.text import MOST_NESTING, parse_json
from dslc_runtime.problems import JsonPath, Problem, SpecError

# Setting the first removes the second.
_EXCLUDES: dict[JsonPath, str] = {("training", "epochs"): "steps", ("training", "steps"): "epochs"}


def apply_override(root: dict[str, Any], override: str) -> JsonPath:
    """Change `root` in place, and return the path that was set. `null` removes a setting."""
    target, equals, text = override.partition("=")
    origin = f"--set {target[:200]}"
    try:
        if not equals or not target.strip():
            raise OptionError("expected PATH=VALUE, such as training.steps=100")
        words = parse_json(json.dumps(target), origin).strip().split(".")  # as a key is checked
        return _assign(root, words, _value(text, origin))
    except OptionError as error:
        raise SpecError([Problem(error.path, str(error), origin)]) from None


def _value(text: str, origin: str) -> Any:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        text = json.dumps(text)
    return parse_json(text, origin)


def _assign(root: dict[str, Any], words: list[str], value: Any) -> JsonPath:
    if len(words) > MOST_NESTING:
        raise OptionError(f"the path has more than {MOST_NESTING} parts")
    holder: Any = root
    path: JsonPath = ()
    while True:
        step, words = _next_step(holder, words, path)
        path += (step,)
        if not words:
            break
        if isinstance(holder, dict) and holder.get(step) is None:
            holder[step] = {}
        holder = holder[step]

    if value is not None:
        holder[step] = value
        if path in _EXCLUDES:
            holder.pop(_EXCLUDES[path], None)
    elif isinstance(step, int) or step in holder:
        del holder[step]
    else:
        raise OptionError("null removes a setting, and the spec does not have this one", *path)
    return path


def _next_step(holder: Any, words: list[str], path: JsonPath) -> tuple[str | int, list[str]]:
    """The key or index that `words` start with, and the rest. Names may hold dots."""
    if isinstance(holder, dict):
        known: dict[str, str | int] = {key: key for key in holder}
    elif isinstance(holder, list):
        known = {
            item["name"]: index
            for index, item in enumerate(holder)
            if isinstance(item, dict) and isinstance(item.get("name"), str)
        }
        known |= {str(index): index for index in range(len(holder))}
    else:
        raise OptionError(f"this is a single value, with no {words[0]!r} in it", *path)

    for count in range(len(words), 0, -1):
        if (name := ".".join(words[:count])) in known:
            return known[name], words[count:]
    if isinstance(holder, dict):
        return words[0], words[1:]
    message = f"this list has no item {words[0]!r}; give a name, or an index below {len(holder)}"
    raise OptionError(message, *path)
