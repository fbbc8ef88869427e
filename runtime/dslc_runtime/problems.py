"""Faults in a spec or its data, each at the place in the spec where the user can mend it."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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
    path: JsonPath  # from the spec's root
    message: str
    origin: str = ""  # a file, or an option such as `--set training.steps`
    line: int = 0

    def __str__(self) -> str:
        place = f"{self.origin}:{self.line}" if self.line else self.origin
        return ": ".join(filter(None, (place, format_path(self.path), self.message)))


class SpecError(DslcError):
    """A line for each problem. With none, a check had to wait for a fault that is known already."""

    def __init__(self, problems: Iterable[Problem] = ()) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        lines = [str(problem) for problem in self.problems[:MOST_PROBLEMS]]
        if len(lines) == MOST_PROBLEMS:
            lines.append("and perhaps more")
        super().__init__("\n".join(lines))

    @classmethod
    def at(cls, path: JsonPath, message: str) -> "SpecError":
        return cls([Problem(path, message)])


@contextmanager
def within(*path: str | int) -> Iterator[None]:
    """Errors from inside are about this part of the spec, unless they know their place already."""
    try:
        yield
    except SpecError:
        raise
    except DslcError as error:
        inner = error.path if isinstance(error, OptionError) else ()
        raise SpecError.at((*path, *inner), str(error)) from error


class Findings:
    """Lets independent checks go on after one has failed. Leaving it raises all that they found."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.failed = False

    def add(self, path: JsonPath, message: str) -> None:
        self._keep(SpecError.at(path, message))

    @contextmanager
    def within(self, *path: str | int) -> Iterator[None]:
        try:
            with within(*path):
                yield
        except SpecError as error:
            self._keep(error)

    def _keep(self, error: SpecError) -> None:
        self.problems += error.problems
        self.failed = True
        if len(self.problems) >= MOST_PROBLEMS:
            raise SpecError(self.problems)

    def __enter__(self) -> "Findings":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and self.failed:
            raise SpecError(self.problems)


def format_path(path: JsonPath) -> str:
    """Spell a path as in `layers[2].out_features`."""
    text = ""
    for step in path:
        if isinstance(step, str) and step.isidentifier():
            text += f".{step}"
        else:
            text += f"[{json.dumps(step, ensure_ascii=False)}]"
    return text.removeprefix(".")
