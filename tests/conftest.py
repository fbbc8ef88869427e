import os
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Test processes run side by side, and idle thread pools that spin would slow each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # many tests start the command anew
os.environ.setdefault("DSLC_CACHE_DIR", str(Path(__file__).parents[1] / ".kernel_cache"))


@pytest.fixture(autouse=True, scope="session")
def compiling_afresh():
    """Tests patch the compiler and count its calls, so only their subprocesses keep its source."""
    nowhere = SimpleNamespace(read=lambda key: None, write=lambda key, code: None)
    with mock.patch("dslc.emit.cache.store", nowhere):
        yield


@pytest.fixture
def compiled(monkeypatch):
    """The programs that were compiled."""
    from dslc import pipeline

    programs, compile_graph = [], pipeline.compile_graph

    def counted(*arguments):
        programs.append(compile_graph(*arguments))
        return programs[-1]

    monkeypatch.setattr(pipeline, "compile_graph", counted)
    return programs


@pytest.fixture
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class SkipWithoutOnnxRuntime:
    """The last place that `import` looks."""

    def find_spec(self, name, path=None, target=None):
        if name == "onnxruntime":
            pytest.skip("ONNX Runtime has no build for Python 3.15", allow_module_level=True)


if sys.version_info >= (3, 15):
    sys.meta_path.append(SkipWithoutOnnxRuntime())
