"""The files around the generated code that make it a project."""

import dataclasses
import keyword
import re
from collections.abc import Iterator
from importlib import metadata, resources
from pathlib import Path
from string import Template

import dslc_runtime
from dslc.targets.source import LINE_LENGTH, filled_lines
from dslc_runtime.scripts import Project

COMPILER_ONLY = ("pydantic", "typer")


def project_files(project: Project, backend: str) -> dict[str, bytes]:
    """Everything but the generated code and the tensors."""
    package = re.sub("[^a-z0-9]+", "-", project.model.name.lower())[:60].strip("-")
    words = {
        # The suffix keeps a model called "numpy" from replacing that package.
        "package": f"{package or 'emitted'}-model",
        "requirements": "\n".join(f'    "{each}",' for each in _requirements(backend)),
        "project": _source(project, "PROJECT = "),
        "spec": _source(_keyworded(project.training.spec if project.training else {}), "SPEC = "),
        "train": "python train.py --out run\n" if project.training else "",
        "run": " --run run" if project.training else "",
    }
    names = ["README.md", "pyproject.toml", "plan.py", "compiled.py", "predict.py", "selftest.py"]
    files = {}
    for name in [*names, "train.py"] if project.training else names:
        template = resources.files(__package__) / "templates" / f"{name}.in"
        files[name] = Template(template.read_text("utf-8")).substitute(words).encode()

    runtime = Path(dslc_runtime.__file__).parent
    for path in sorted(runtime.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            files[path.relative_to(runtime.parent).as_posix()] = path.read_bytes()
    return files


def _requirements(backend: str) -> Iterator[str]:
    """Those of dslc that the runtime uses, with the extra that is named like the backend."""
    for line in metadata.requires("dslc") or ():
        requirement, _, marker = line.partition(";")
        if not requirement.startswith(COMPILER_ONLY) and (not marker or backend in marker):
            yield requirement


class _Keywords(dict[str, object]):
    """A dict that is printed as `dict(key=value)`."""

    def __repr__(self) -> str:
        return f"dict({', '.join(f'{key}={value!r}' for key, value in self.items())})"


def _keyworded(value: object) -> object:
    if isinstance(value, list):
        return list(map(_keyworded, value))
    if not isinstance(value, dict):
        return value
    plain = all(key.isascii() and key.isidentifier() for key in value)
    plain = plain and not any(keyword.iskeyword(key) or key == "__debug__" for key in value)
    return (_Keywords if value and plain else dict)((k, _keyworded(x)) for k, x in value.items())


def _source(value: object, lead: str, indent: str = "") -> str:
    """Python for plain values and dataclasses, with an item a line where one line is too long."""
    line = f"{indent}{lead}{value!r}"
    if len(line) < LINE_LENGTH:
        return line
    if dataclasses.is_dataclass(value):
        opening, closing = f"{type(value).__name__}(", ")"
        items = [
            (f"{field.name}=", getattr(value, field.name))
            for field in dataclasses.fields(value)
            if getattr(value, field.name) != field.default
        ]
    elif isinstance(value, _Keywords):
        opening, closing, items = "dict(", ")", [(f"{key}=", each) for key, each in value.items()]
    elif isinstance(value, dict):
        opening, closing, items = "{", "}", [(f"{key!r}: ", each) for key, each in value.items()]
    elif isinstance(value, list) and all(isinstance(each, str | int | float) for each in value):
        rows = filled_lines([repr(each) for each in value], LINE_LENGTH - len(indent))
        return "\n".join([f"{indent}{lead}[", *(indent + row for row in rows), f"{indent}]"])
    elif isinstance(value, list):
        opening, closing, items = "[", "]", [("", each) for each in value]
    else:
        return line
    inner = (_source(each, label, indent + "    ") + "," for label, each in items)
    return "\n".join([f"{indent}{lead}{opening}", *inner, f"{indent}{closing}"])
