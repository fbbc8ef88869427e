"""From a kernel's Python function to object code.

Numba types and lowers the function, unless it is plain enough for `translating`. The LLVM module is
then optimised once, with no vectoriser (kernels spell out their vectors), and Numba's own JIT never
loads it.
"""

from collections.abc import Sequence
from functools import cache
from itertools import count
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import (
    codegen,
    compiler,
    compiler_lock,
    compiler_machinery,
    registry,
    typed_passes,
    types,
    untyped_passes,
)

from dslc_runtime.cpu.host import host
from dslc_runtime.cpu.native import intrinsics, threading_intrinsics  # noqa: F401  (definitions)
from dslc_runtime.cpu.native.binding import Argument
from dslc_runtime.cpu.native.kinds import BufferKind, TeamKind
from dslc_runtime.cpu.native.translating import translate
from dslc_runtime.cpu.native.vector import I32, I64

LONGEST_VERSIONED = 1000  # instructions between two accesses


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Links a kernel with the Numba functions that it calls, and stops there."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Compiler(compiler.CompilerBase):  # type: ignore[misc]
    """Numba's pipeline, less its rewrites of arrays, closures and literals: kernels have none."""

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler_machinery.PassManager("kernel")
        for stage in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            pipeline.add_pass(stage)
        pipeline.finalize()
        return [pipeline]


@cache
def _machine() -> Any:
    return host().target_machine()


def compile_kernel(
    function: FunctionType, dtypes: Sequence[str], symbol: str, sizes: int = 0
) -> bytes:
    """Object code for `int32 symbol(int64 *arguments, int64 part, int64 parts)`.

    `arguments` has each buffer's address and number of elements, and then the sizes. The result is
    0, or else a fault.
    """
    module = optimised_module(function, dtypes, symbol, sizes)
    return bytes(_machine().emit_object(module))


def optimised_module(
    function: FunctionType, dtypes: Sequence[str], symbol: str, sizes: int = 0
) -> Any:
    kinds = [*map(BufferKind, dtypes), *[types.int64] * sizes, TeamKind()]
    with compiler_lock.global_compiler_lock:
        try:
            module = translated(function, kinds, symbol)
        except Exception:  # if it is faulty, and not just more than plain, Numba will say how
            module = None
        module = module or lowered_by_numba(function, kinds, symbol)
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


def translated(function: FunctionType, kinds: Sequence[Any], symbol: str) -> Any:
    module = ir.Module(symbol)
    module.triple, module.data_layout = host().triple, str(_machine().target_data)
    builder, values = _entry_point(module, kinds, symbol)
    pairs = zip(kinds, values, strict=True)
    translate(function, builder, [Argument(None, builder, *pair) for pair in pairs])
    builder.ret(I32(0))
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    return parsed


def lowered_by_numba(function: FunctionType, kinds: Sequence[Any], symbol: str) -> Any:
    typing, target = registry.cpu_target.typing_context, registry.cpu_target.target_context
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.forceinline, flags.nrt, flags.error_model = True, False, "numpy"
    library = _Library(target.codegen(), symbol)
    # Numba imports a function's module by name, and "kernels" may be some installed package.
    function = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    function.__module__ = __name__
    result = compiler.compile_extra(
        typing, target, function, kinds, types.none, flags, {}, library, _Compiler
    )
    entry, context = library.create_ir_module(symbol), result.target_context
    builder, values = _entry_point(entry, kinds, symbol)
    callee = context.declare_function(entry, result.fndesc)
    status, _ = context.call_conv.call_function(builder, callee, types.none, kinds, values)
    builder.ret(builder.select(status.is_error, status.code, I32(0)))
    library.add_ir_module(entry)
    library.finalize()
    module = library._final_module
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    return module


def _entry_point(module: Any, kinds: Sequence[Any], symbol: str) -> tuple[Any, list[Any]]:
    """A builder inside it, and the kernel's arguments."""
    entry = ir.Function(module, ir.FunctionType(I32, [I64.as_pointer(), I64, I64]), symbol)
    builder = ir.IRBuilder(entry.append_basic_block())
    table, part, parts = entry.args

    def pair(kind: Any, first: Any, second: Any) -> Any:
        return builder.insert_value(builder.insert_value(kind.llvm_type(None), first, 0), second, 1)

    arguments = []
    fields = (builder.load(builder.gep(table, [I64(number)])) for number in count())
    for kind in kinds[:-1]:
        if isinstance(kind, BufferKind):
            address = builder.inttoptr(next(fields), kind.llvm_type.elements[0])
            arguments.append(pair(kind, address, next(fields)))
        else:  # known not to be negative, so that it divides as cheaply as an unsigned number
            arguments.append(builder.and_(next(fields), I64(2**31 - 1)))
    arguments.append(pair(kinds[-1], part, parts))
    return builder, arguments
