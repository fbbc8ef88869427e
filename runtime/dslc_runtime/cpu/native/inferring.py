"""Numba's compiler, for a kernel that is more than plain. Numba's own JIT never loads it."""

from collections.abc import Sequence
from types import FunctionType
from typing import Any

from numba.core import (
    codegen,
    compiler,
    compiler_machinery,
    registry,
    typed_passes,
    types,
    untyped_passes,
)

from dslc_runtime.cpu.native.entry import entry_point
from dslc_runtime.cpu.native.vector import I32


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


def lowered_by_numba(function: FunctionType, kinds: Sequence[Any], symbol: str) -> Any:
    """An LLVM module with an `entry_point`."""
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
    builder, values = entry_point(entry, kinds, symbol)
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
