"""What was stored with the first release, or written against it, gives what it gave then.

A failure here is a broken promise to users: mend the code, and leave `testdata/release-1` alone.
"""

import json
import re
import runpy
import shutil
from pathlib import Path

import pytest

RELEASE = Path(__file__).parents[2] / "testdata/release-1"
uses = runpy.run_path(str(RELEASE / "uses.py"))

NUMBER = re.compile(r"(-?\d+(?:\.\d*)?(?:e[-+]?\d+)?)")
# Compiling takes most of the time, so by default the rest run on the interpreter alone.
COMPILED_BY_DEFAULT = re.compile("predict-|emit-|emit_and_resume-classifier|resume-blocks")


def cases():
    for name in uses["USES"]:
        if name in uses["ON_ANY_BACKEND"]:
            yield name, "reference"
        slow = [] if COMPILED_BY_DEFAULT.match(name) else [pytest.mark.slow]
        yield pytest.param(name, "cpu", marks=slow)


def assert_agrees(found, expected, where):
    """Numbers may differ by another processor's rounding, and an object may gain keys."""
    if isinstance(expected, dict):
        assert expected.keys() <= found.keys(), where
        if where.endswith("weights"):  # a state_dict loads only if it has no other names
            assert expected.keys() == found.keys(), where
        for key in expected:
            assert_agrees(found[key], expected[key], f"{where}: {key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_agrees(*pair, f"{where}[{index}]")
    elif isinstance(expected, str):
        parts, were = NUMBER.split(found), NUMBER.split(expected)
        assert parts[::2] == were[::2], f"{where}:\n{found}\nwas\n{expected}"
        assert_agrees(*([float(number) for number in x[1::2]] for x in (parts, were)), where)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=2e-4, abs=5e-5), where
    else:
        assert found == expected, where


@pytest.mark.parametrize(("name", "backend"), list(cases()))
def test_it_gives_what_the_release_gave(name, backend, tmp_path, monkeypatch):
    copy = shutil.copytree(RELEASE, tmp_path / "copy", ignore=shutil.ignore_patterns("expected"))
    monkeypatch.chdir(copy)
    if name == "program-with_plugins":
        pytest.importorskip("onnxruntime")
    expected = json.loads((RELEASE / f"expected/{name}.json").read_text())
    assert_agrees(uses["observe"](name, backend), expected, name)
