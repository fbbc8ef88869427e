"""Machine code for kernels: from this process, from the cache folder, or else compiled."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from dslc_runtime.caching import StoredCode
from dslc_runtime.cpu.host import host
from dslc_runtime.cpu.kernel import Kernel


class CodeCache:
    """`compiled` counts the kernels that this process had to compile."""

    def __init__(self) -> None:
        self.compiled = 0
        self._addresses: dict[str, int] = {}
        self._linker: Any = llvm.create_mcjit_compiler(
            llvm.parse_assembly(""), host().target_machine()
        )
        self._stored = StoredCode()

    def address(self, kernel: Kernel) -> int:
        return self._addresses[kernel.key]

    def load(self, kernels: Iterable[Kernel], workers: int = 1) -> None:
        wanted = {k.key: k for k in kernels if k.key not in self._addresses}
        code = {key: self._stored.read(key) for key in wanted}
        missing = [kernel for key, kernel in wanted.items() if code[key] is None]
        if missing:
            from dslc_runtime.cpu.compiling import compile_all  # it imports Numba

            for kernel, compiled in zip(missing, compile_all(missing, workers), strict=True):
                code[kernel.key] = compiled
                self._stored.write(kernel.key, compiled)
            self.compiled += len(missing)
        for contents in code.values():
            self._linker.add_object_file(llvm.ObjectFileRef.from_data(contents))
        self._linker.finalize_object()
        self._addresses |= {key: self._linker.get_function_address(key) for key in code}


@cache
def code_cache() -> CodeCache:
    return CodeCache()
