"""From a kernel's Python function to object code.

Its LLVM module is optimised once, with no vectoriser: kernels spell out their vectors.
"""

from collections.abc import Sequence
from functools import cache
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock

from dslc_runtime.cpu.host import host
from dslc_runtime.cpu.native import intrinsics, threading_intrinsics  # noqa: F401  (definitions)
from dslc_runtime.cpu.native.binding import NeedsNumba
from dslc_runtime.cpu.native.inferring import lowered_by_numba
from dslc_runtime.cpu.native.kinds import BufferKind, TeamKind
from dslc_runtime.cpu.native.translating import translated

LONGEST_VERSIONED = 1000  # instructions between two accesses


@cache
def _machine() -> Any:
    return host().target_machine()


def compile_kernel(
    function: FunctionType, dtypes: Sequence[str], symbol: str, sizes: int = 0
) -> bytes:
    """Object code for an `entry_point`."""
    module = optimised_module(function, dtypes, symbol, sizes)
    return bytes(_machine().emit_object(module))


def optimised_module(
    function: FunctionType, dtypes: Sequence[str], symbol: str, sizes: int = 0
) -> Any:
    kinds = [*map(BufferKind, dtypes), *[types.int64] * sizes, TeamKind()]
    with global_compiler_lock:
        try:
            module = translated(function, kinds, symbol)
        except NeedsNumba:
            module = lowered_by_numba(function, kinds, symbol)
    module.triple, module.data_layout = _machine().triple, str(_machine().target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    options.loop_unrolling = False
    passes = llvm.create_pass_builder(_machine(), options)
    # Each access to a ragged axis branches on one test. Threading those branches leaves a body for
    # full vectors and a body for the last one.
    versioning = llvm.create_new_module_pass_manager()
    versioning.add_sroa_pass()
    versioning.add_jump_threading_pass(LONGEST_VERSIONED)
    versioning.run(module, passes)
    passes.getModulePassManager().run(module, passes)
    return module
