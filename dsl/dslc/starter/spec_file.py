"""The file that `--init` writes."""

import json
import os
from pathlib import Path
from typing import Any

from dslc_runtime.errors import DslcError
from dslc_runtime.storage.files import write_atomically, writing


def refuse_existing(out: Path) -> None:
    if out.exists():
        raise DslcError(f"{out} exists already; remove it, or choose another --out")


def seen_from(out: Path, data: Path) -> str:
    """The path by which the spec at `out` names its data."""
    return Path(os.path.relpath(data.resolve(), out.resolve().parent)).as_posix()


def write_spec(out: Path, spec: dict[str, Any]) -> None:
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, _formatted(spec))


def _formatted(spec: dict[str, Any]) -> str:
    """JSON to be edited by hand: a line for each input, layer, term, and setting of the data."""

    def line(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False)

    parts = {key: line(value) for key, value in spec.items()}
    for key in ("inputs", "layers", "loss"):
        if isinstance(spec[key], list) and len(spec[key]) > 1:
            parts[key] = "[\n" + ",\n".join(f"    {line(each)}" for each in spec[key]) + "\n  ]"
    for key in ("optimizer", "training", "data"):
        settings = ",\n".join(f"    {line(name)}: {line(each)}" for name, each in spec[key].items())
        parts[key] = f"{{\n{settings}\n  }}"
    return "{\n" + ",\n".join(f"  {line(key)}: {text}" for key, text in parts.items()) + "\n}\n"
