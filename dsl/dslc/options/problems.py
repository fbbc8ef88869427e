"""Faults in a spec, each at the place where the user can mend it."""

import difflib
import json
from collections.abc import Iterable
from dataclasses import dataclass

from dslc_runtime.errors import DslcError

JsonPath = tuple[str | int, ...]

MOST_PROBLEMS = 200  # past this, checking stops


class OptionError(DslcError, ValueError):
    """Raised by code that checks an object. `path` leads from that object to the faulty key."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path: JsonPath = path


@dataclass(frozen=True)
class Problem:
    path: JsonPath
    message: str
    origin: str = ""  # a file, or an option such as `--set training.steps`
    line: int = 0

    def __str__(self) -> str:
        place = f"{self.origin}:{self.line}" if self.line else self.origin
        return ": ".join(filter(None, (place, format_path(self.path), self.message)))


class SpecError(DslcError):
    """All that is wrong with a spec, a line for each problem."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        lines = [str(problem) for problem in self.problems[:MOST_PROBLEMS]]
        if len(lines) == MOST_PROBLEMS:
            lines.append("and perhaps more")
        super().__init__("\n".join(lines))


def format_path(path: JsonPath) -> str:
    """Spell a path as in `layers[2].out_features`."""
    text = ""
    for step in path:
        if isinstance(step, str) and step.isidentifier():
            text += f".{step}"
        else:
            text += f"[{json.dumps(step, ensure_ascii=False)}]"
    return text.removeprefix(".")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: its nearest known one, or else the choices."""
    choices = list(known)
    nearest = difflib.get_close_matches(word[:100].lower(), choices[-500:], n=1)
    if nearest:
        return f"; did you mean {nearest[0]!r}?"
    if not choices:
        return ""
    return f"; choose from {', '.join(choices[:60])}{', …' if len(choices) > 60 else ''}"
