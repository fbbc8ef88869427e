"""The `c` backend under AddressSanitizer and UndefinedBehaviorSanitizer. They wrap any command:

CC=clang python -m tests.fuzz.sanitizing -m tests.fuzz.hunt --backend c
"""

import ctypes
import os
import subprocess
import sys
from unittest import mock

import numpy as np

from dslc_runtime.c.engine import CEngine
from dslc_runtime.cpu.cache import code_cache
from dslc_runtime.engine import as_call

FLAGS = "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
PARTS = 3

Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def sanitizing_environment():
    """For a new Python process, into which the sanitizers' library must be loaded first."""
    compiler = os.environ.get("CC", "cc")
    is_clang = "clang" in subprocess.check_output([compiler, "--version"], text=True)
    name = f"libclang_rt.asan-{os.uname().machine}.so" if is_clang else "libasan.so"
    library = subprocess.check_output([compiler, f"-print-file-name={name}"], text=True).strip()
    return os.environ | {
        "LD_PRELOAD": library,
        "ASAN_OPTIONS": "detect_leaks=0",
        "CC": f"env -u LD_PRELOAD {compiler}",
        "CFLAGS": f"{os.environ.get('CFLAGS', '')} {FLAGS}",
    }


class SanitizedEngine(CEngine):
    """Each launch has copies of its buffers, since an overrun inside the arena would not show."""

    def run(self, program, times=1):
        call = as_call(program)
        self.prepare(call)
        for _ in range(times):
            outputs = self.run_unrecorded(call.name, **dict(call.sizes))
        return outputs

    def _run_now(self, launch):
        copies = [np.array(x) for x in launch.buffers]
        before = [x.tobytes() for x in copies]
        fields = [n for x in copies for n in (x.ctypes.data, x.size)]
        arguments = np.array([*fields, *launch.sizes], np.int64)
        for part in range(PARTS):
            assert (
                Entry(code_cache().address(launch.kernel))(arguments.ctypes.data, part, PARTS) == 0
            )
        for buffer, copy, old in zip(launch.buffers, copies, before, strict=True):
            if copy.tobytes() != old:
                buffer[...] = copy


def with_sanitized_engine():
    """A context, which does nothing unless the sanitizers are loaded."""
    engine = SanitizedEngine if "asan" in os.environ.get("LD_PRELOAD", "") else CEngine
    return mock.patch("dslc_runtime.c.engine.CEngine", engine)


if __name__ == "__main__":
    os.execve(sys.executable, [sys.executable, *sys.argv[1:]], sanitizing_environment())
