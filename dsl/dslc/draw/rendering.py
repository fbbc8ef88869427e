"""From DOT to a file, through Graphviz's `dot`."""

import logging
import shutil
import subprocess
from pathlib import Path

from dslc_runtime.errors import DslcError
from dslc_runtime.storage.files import write_atomically

SUFFIXES = (".dot", ".svg", ".png")
MOST_SECONDS = 120


def write_drawing(dot: str, out: Path) -> None:
    suffix = out.suffix.lower()
    if suffix not in SUFFIXES:
        raise DslcError(f"--out {out}: a drawing is written as {', '.join(SUFFIXES)}")
    write_atomically(out, dot if suffix == ".dot" else _render(dot, suffix[1:]))


def svg_or_none(dot: str) -> str | None:
    """For a report, which is worth having without its picture."""
    if shutil.which("dot") is None:
        return None
    try:
        return _render(dot, "svg").decode()
    except DslcError as error:
        logging.getLogger("dslc").warning("the report has no picture of the model: %s", error)
        return None


def _render(dot: str, file_format: str) -> bytes:
    way_out = "or write a .dot file"
    try:
        command = ["dot", f"-T{file_format}"]
        return subprocess.run(
            command, input=dot.encode(), capture_output=True, check=True, timeout=MOST_SECONDS
        ).stdout
    except FileNotFoundError:
        raise DslcError(f"a .{file_format} needs Graphviz's `dot`; install it, {way_out}") from None
    except subprocess.TimeoutExpired:
        raise DslcError(f"Graphviz took over {MOST_SECONDS} s; draw less, {way_out}") from None
    except subprocess.CalledProcessError as error:
        raise DslcError(f"Graphviz failed: {error.stderr.decode(errors='replace')}") from None
