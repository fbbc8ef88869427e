"""Emitting and building C projects, and comparing what they print with what dslc prints."""

import hashlib
import os
import re
import shutil
from pathlib import Path

import numpy as np

from tests.training.support import REFERENCE, command, process

STRICT = "-Wall -Wextra -Werror"
SANITIZED = f"{STRICT} -O0 -fsanitize=address,undefined -fno-sanitize-recover=all"
NUMBER = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*(?:e[+-]\d+)?|nan|inf)(?![\w.])")


def emit(model, folder, *options):
    return command("--emit", model, "--backend", "c", "--out", folder, *options).succeeded()


def make(folder, *targets, flags=SANITIZED, **settings):
    """The objects of `commands/` are the same for every model, so they are kept."""
    words = [
        f"{name}={value}" for name, value in {"THREADS": 1, "CFLAGS": flags, **settings}.items()
    ]
    fixed = sorted([*folder.glob("commands/*.h"), folder / "dtypes.h", folder / "safetensors.h"])
    shared = repr(words).encode() + b"".join(path.read_bytes() for path in fixed)
    store = Path(os.environ["DSLC_CACHE_DIR"], "objects")
    store.mkdir(parents=True, exist_ok=True)
    kept = {
        source.with_suffix(".o"): store / hashlib.sha256(shared + source.read_bytes()).hexdigest()
        for source in folder.glob("commands/*.c")
    }
    for built, copy in kept.items():
        if copy.exists():
            shutil.copy(copy, built)
    process("make", "-s", "-C", folder, *targets, *words).succeeded()
    for built, copy in kept.items():
        if built.exists() and not copy.exists():
            os.replace(shutil.copy(built, f"{copy}.{os.getpid()}"), copy)
    return folder


def built(model, folder, *targets, options=()):
    emit(model, folder, *options)
    return make(folder, *targets)


def run(program, *arguments):
    """With no PATH, and so with no Python."""
    outcome = process(program, *arguments, env={"PATH": ""}, errors="replace")
    assert "Sanitizer" not in outcome.err and "runtime error" not in outcome.err, outcome.err
    return outcome


def assert_same_text(found, expected, rtol=2e-5, atol=1e-7):
    """But for the last digits of numbers."""
    assert NUMBER.sub("#", found) == NUMBER.sub("#", expected)
    numbers = (np.array(NUMBER.findall(text), float) for text in (found, expected))
    np.testing.assert_allclose(*numbers, rtol=rtol, atol=atol)


def assert_predicts_alike(project, model, *inputs, options=(), **tolerances):
    found = run(project / "predict", *inputs, *options).succeeded()
    expected = command("--predict", model, *REFERENCE, "--input", *inputs, *options).succeeded()
    assert_same_text(found.out, expected.out, **tolerances)
    return found
