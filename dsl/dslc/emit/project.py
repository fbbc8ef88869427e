"""The files around the generated code that make it a project."""

import dataclasses
import keyword
import re
from collections.abc import Iterator
from importlib import resources
from itertools import groupby
from string import Template

from dslc.emit.contents import Contents
from dslc.emit.dependencies import requirements, runtime_files
from dslc.targets.source import LINE_LENGTH, filled_lines
from dslc_runtime.scripts.settings import settings_of

# For the README, which lists those that the project has.
_PURPOSES = {
    "model.py": "each program, as a list of kernel calls on named buffers",
    "kernels.py": "the kernels. One that you edit is compiled again at the next run",
    "constants.safetensors": "fixed arrays that kernels read",
    "plan.py": "the learning rate, the run's length, the data's paths and the like, to edit",
    "compiled.py": "what the programs were compiled for, the whole spec included",
    "initial.safetensors": "the weights that training starts from",
    "weights.safetensors": "the weights that `predict.py` uses unless given `--run`",
    "preprocessing.json": "how new rows are prepared, and the names of the classes",
    "selftest.safetensors": "inputs, and the outputs that a NumPy interpreter gave for them",
    "dslc_runtime/": "the readers of data, and the routines, that this model uses",
}


def project_files(contents: Contents, backend: str, code: dict[str, bytes]) -> dict[str, bytes]:
    """The whole project, around the generated `code`."""
    project, files = contents.project, code | contents.data_files()
    names = ["README.md", "pyproject.toml", "compiled.py", "predict.py", "selftest.py"]
    names += ["plan.py", "train.py"] if project.training else []
    package = re.sub("[^a-z0-9]+", "-", project.model.name.lower())[:60].strip("-")
    required, extras = requirements(contents, backend, code)
    present = {*files, *names, "dslc_runtime/"}
    settings = settings_of(project) if project.training else {}
    fields = {
        # The suffix keeps a model called "numpy" from replacing that package.
        "package": f"{package or 'emitted'}-model",
        "requirements": "\n".join(f'    "{each}",' for each in required),
        "extras": "\n".join(f'{extra} = ["{each}"]' for extra, each in sorted(extras.items())),
        "files": "\n".join(f"| `{x}` | {text} |" for x, text in _PURPOSES.items() if x in present),
        "imports": _imports_for(project),
        "project": _source(project, "PROJECT = "),
        "settings": _source(_keyworded(settings), "SETTINGS = "),
        "train": "python train.py --out run\n" if project.training else "",
        "run": " --run run" if project.training else "",
    }
    for name in names:
        template = resources.files(__package__) / "templates" / f"{name}.in"
        files[name] = Template(template.read_text("utf-8")).substitute(fields).encode()
    return files | runtime_files(contents, (x for name, x in files.items() if name.endswith(".py")))


def _imports_for(value: object) -> str:
    by_module = groupby(sorted({*_classes_in(value)}), key=lambda each: each[0])
    return "\n".join(
        f"from {module} import {', '.join(name for _, name in classes)}"
        for module, classes in by_module
    )


def _classes_in(value: object) -> Iterator[tuple[str, str]]:
    if dataclasses.is_dataclass(value):
        yield type(value).__module__, type(value).__name__
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _classes_in(each)


class _Keywords(dict[str, object]):
    """A dict that is printed as `dict(key=value)`."""

    def __repr__(self) -> str:
        return f"dict({', '.join(f'{key}={value!r}' for key, value in self.items())})"


def _keyworded(value: object) -> object:
    if isinstance(value, list):
        return list(map(_keyworded, value))
    if not isinstance(value, dict):
        return value
    plain = all(isinstance(key, str) and key.isascii() and key.isidentifier() for key in value)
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
