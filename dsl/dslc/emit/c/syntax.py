"""C's spelling of values, initializers and long lines."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dslc.targets.c import c_comment
from dslc.targets.source import LINE_LENGTH
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

INDENT = "    "


class Code(str):
    """Text that is C already, and no string literal."""


@dataclass(frozen=True)
class ArrayOf:
    """An array with no name of its own, as a compound literal. An empty one is NULL."""

    type: str
    items: Sequence[object]


def string(text: str) -> str:
    if "\0" in text:
        raise DslcError(f"a string in C cannot hold the zero character in {text!r}; rename it")

    def spelled(byte: int) -> str:
        if chr(byte) in '"\\?':  # two question marks may start a trigraph
            return f"\\{chr(byte)}"
        return chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"

    return f'"{"".join(map(spelled, text.encode(errors="surrogatepass")))}"'


def numbers(values: Array) -> list[str]:
    """Each element, exactly."""
    flat = values.ravel()
    if flat.dtype.name in ("float16", "bfloat16"):
        flat = flat.view(np.uint16)
    if flat.dtype.kind == "f":
        suffix = "f" * (flat.dtype == np.float32)
        words = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}
        return [words.get(text, text + suffix) for text in flat.astype(str).tolist()]
    suffix = "u" * (flat.dtype == np.uint64)
    return ["INT64_MIN" if x == -(2**63) else f"{x:d}{suffix}" for x in flat.tolist()]


def initializer(value: object, lead: str = "", indent: str = "") -> str:
    """A mapping makes designated members, less those that are zero. `lead` starts the line."""
    if isinstance(value, ArrayOf):
        if not value.items:
            return f"{indent}{lead}NULL"
        kind = f"const {value.type}const" if value.type.endswith("*") else f"const {value.type}"
        return initializer(list(value.items), f"{lead}({kind}[])", indent)
    if isinstance(value, np.ndarray):
        if value.ndim == 0:
            return f"{indent}{lead}{numbers(value)[0]}"
        return _braced(numbers(value) or ["0"], lead, indent, fills=True)
    if isinstance(value, Mapping):
        items = [(f".{key} = ", x) for key, x in value.items() if not _is_zero(x)]
    elif isinstance(value, list | tuple):
        items = [("", each) for each in value]
    else:
        return f"{indent}{lead}{_scalar(value)}"
    inner = indent + INDENT
    texts = [initializer(each, label, inner).removeprefix(inner) for label, each in items]
    fills = not isinstance(value, Mapping) and not any("\n" in text for text in texts)
    return _braced(texts or ["0"], lead, indent, fills)


def _is_zero(value: object) -> bool:
    if isinstance(value, ArrayOf):
        return not value.items
    return value is None or (isinstance(value, int | float) and value == 0)


def _scalar(value: object) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, str):
        return value if isinstance(value, Code) else string(value)
    if isinstance(value, bool):
        return str(value).lower()
    return numbers(np.asarray(value))[0]


def _braced(items: list[str], lead: str, indent: str, fills: bool) -> str:
    line = f"{indent}{lead}{{{', '.join(items)}}}"
    if len(line) < LINE_LENGTH and "\n" not in line:
        return line
    inner = indent + INDENT
    rows = _filled(items, LINE_LENGTH - len(inner)) if fills else items
    return "\n".join([f"{indent}{lead}{{", *(f"{inner}{row}," for row in rows), f"{indent}}}"])


def _filled(items: Iterable[str], room: int) -> list[str]:
    rows: list[str] = []
    for item in items:
        if rows and len(rows[-1]) + len(item) + 3 <= room:
            rows[-1] += f", {item}"
        else:
            rows.append(item)
    return rows


def call(function: str, arguments: Sequence[str], ending: str = ";", indent: str = "") -> str:
    """A call or a function's head, on as few lines as fit."""
    head = f"{indent}{function}("
    rows = _filled(arguments, LINE_LENGTH - len(head) - len(ending))
    if len(rows) == 1 or len(head) <= LINE_LENGTH // 3:
        return head + f",\n{' ' * len(head)}".join(rows) + f"){ending}"
    inner = indent + INDENT
    rows = _filled(arguments, LINE_LENGTH - len(inner) - len(ending))
    return f"{head}\n{inner}" + f",\n{inner}".join(rows) + f"){ending}"


def comment(*paragraphs: str, indent: str = "") -> str:
    """Wrapped, and safe for any text. A paragraph's own indentation is kept."""
    lines = []
    for paragraph in paragraphs:
        text = paragraph.lstrip(" ")
        margin = " " * (len(paragraph) - len(text))
        safe = c_comment(text).removeprefix("/* ").removesuffix(" */")
        hanging = margin + "  " * bool(margin)
        room = LINE_LENGTH - len(indent) - 6
        lines += textwrap.wrap(safe, room, initial_indent=margin, subsequent_indent=hanging)
    # A backslash at the end of a line would join it to the next.
    ended = [line + "." * line.endswith("\\") for line in lines]
    return f"{indent}/* " + f"\n{indent}   ".join(ended) + " */"


def declaration(kind: str, name: str, shape: Sequence[int]) -> str:
    """Of a tensor, as a flat array. C has no empty ones."""
    if not shape:
        return f"{kind} {name}"
    return f"{kind} {name}[{' * '.join(map(str, shape)) if math.prod(shape) else 1}]"
