"""From a kernel's Python function to PTX. This needs no GPU."""

import re
from types import FunctionType

from numba import cuda
from numba.cuda import types

from dslc_runtime.cuda.kernel import Kernel
from dslc_runtime.cuda.language import Word
from dslc_runtime.cuda.native import maths, threads, tiles  # noqa: F401  (they define the words)
from dslc_runtime.cuda.native.binding import INTRINSICS

CAPABILITY = (8, 0)  # later GPUs take its PTX too


def compile_ptx(kernel: Kernel, entry: str) -> str:
    """Each argument is one 64-bit parameter of the entry point."""
    scope = {
        name: INTRINSICS[value] if isinstance(value, Word) else value
        for name, value in kernel.function.__globals__.items()
    }
    signature = [types.CPointer(getattr(types, dtype.name)) for dtype in kernel.dtypes]
    signature += [types.int64] * kernel.repeats
    function = FunctionType(kernel.function.__code__, scope)
    ptx: str
    ptx, _ = cuda.compile_ptx(
        function, tuple(signature), cc=CAPABILITY, launch_bounds=kernel.threads
    )
    (mangled,) = re.findall(r"\.entry (\w+)", ptx)
    return ptx.replace(mangled, entry)
