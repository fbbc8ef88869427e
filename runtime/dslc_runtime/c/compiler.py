"""The user's C compiler: `$CC`, with `$CFLAGS`."""

import os
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from dslc_runtime.errors import DslcError

# Floats round after each operation, as they do in the interpreter.
FLAGS = ("-std=c11", "-O2", "-ffp-contract=off", "-fno-math-errno")
LINES_OF_ERROR = 12


def command() -> tuple[str, ...]:
    compiler, flags = _words("CC") or ["cc"], _words("CFLAGS")
    return *compiler, *FLAGS, "-march=native", "-fPIC", "-shared", *flags


@cache
def version(arguments: tuple[str, ...]) -> str:
    return _run(*arguments, "--version")


def build_library(source: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        file, library = Path(folder, "kernel.c"), Path(folder, "kernel.so")
        file.write_text(source, encoding="utf-8")
        _run(*command(), str(file), "-o", str(library), "-lm")
        if not library.exists():
            raise DslcError(
                f"the C compiler {command()[0]!r} made no library; set CC to gcc or clang"
            )
        return library.read_bytes()


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise DslcError(f"{variable} cannot be read as a command: {str(error).lower()}") from None


def _run(*arguments: str) -> str:
    try:
        done = subprocess.run(
            arguments, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise DslcError(
            f"the c backend needs a C compiler, and {arguments[0]!r} cannot be run "
            f"({error.strerror}); install GCC or Clang and name it in CC, or use --backend cpu"
        ) from None
    if done.returncode:
        said = "".join(f"\n{line}" for line in done.stderr.splitlines()[:LINES_OF_ERROR])
        raise DslcError(f"the C compiler {arguments[0]!r} failed; check CC and CFLAGS{said}")
    return done.stdout
