"""Checking an export in ONNX Runtime before it is written."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

TOLERANCE = 1e-3  # of an output's largest value
_ERRORS_ONLY = 3

Trial = tuple[Mapping[str, Array], Mapping[str, Array]]  # inputs, and the outputs that they give


def runtime_session(content: bytes, threads: int = 0) -> Any:
    """An ONNX Runtime session on the CPU, which reports its use to no one."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError:
        raise DslcError("exports are checked in ONNX Runtime: pip install 'dslc[onnx]'") from None
    onnxruntime.disable_telemetry_events()  # in case it was imported before the variable was set
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _ERRORS_ONLY, threads
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def check_export(content: bytes, trials: list[Trial]) -> None:
    for expected, found in _results(content, trials):
        for name, values in expected.items():
            wanted, got = values.astype(np.float64), found[name].astype(np.float64)
            allowed = TOLERANCE * np.abs(wanted[np.isfinite(wanted)]).max(initial=TOLERANCE)
            if got.shape != wanted.shape or not np.allclose(got, wanted, 0, allowed, True):
                raise DslcError(f"ONNX Runtime gives another {name!r}, so nothing was written")


def _results(content: bytes, trials: list[Trial]) -> list[Trial]:
    """For each trial, the outputs that are expected and those that ONNX Runtime gives."""
    try:
        onnx.checker.check_model(content, full_check=True)
        session = runtime_session(content)
        fed = [x.name for x in session.get_inputs()]
        results: list[Trial] = []
        for inputs, expected in trials:
            found = session.run(list(expected), {name: inputs[name] for name in fed})
            results.append((expected, dict(zip(expected, found, strict=True))))
    except DslcError:
        raise
    except Exception as error:  # the two libraries' errors have no other base in common
        raise DslcError(f"the export does not run, so nothing was written: {error}") from error
    return results
