"""Checking an export in ONNX Runtime before it is written."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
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


def check_export(content: bytes, trials: Iterable[Iterable[Trial]]) -> None:
    """One of each group of trials must agree.

    Any one may fail by chance, where rounding tips a threshold or a sum all but cancels.
    """
    with _explained():
        onnx.checker.check_model(content, full_check=True)
        session = runtime_session(content)
    for group in trials:
        if not any(_agrees(session, *trial) for trial in group):
            raise DslcError("ONNX Runtime gives other results than dslc, so nothing was written")


def _agrees(session: Any, inputs: Mapping[str, Array], expected: Mapping[str, Array]) -> bool:
    with _explained():
        found = session.run(list(expected), {x.name: inputs[x.name] for x in session.get_inputs()})
    return all(_close(*pair) for pair in zip(found, expected.values(), strict=True))


def _close(found: Array, expected: Array) -> bool:
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    allowed = TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=TOLERANCE)
    return found.shape == expected.shape and np.allclose(found, expected, 0, allowed, True)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except DslcError:
        raise
    except Exception as error:  # the two libraries' errors have no other base in common
        raise DslcError(f"the export does not run, so nothing was written: {error}") from error
