"""Machine code for kernels: from this process, from the cache folder, or else compiled."""

import hashlib
import logging
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from dslc_runtime.cpu.host import host
from dslc_runtime.cpu.kernel import Kernel
from dslc_runtime.cpu.settings import cache_folder

_CHECKSUM_BYTES = 16


class CodeCache:
    """`compiled` counts the kernels that this process had to compile."""

    def __init__(self) -> None:
        self.compiled = 0
        self._addresses: dict[str, int] = {}
        self._linker: Any = llvm.create_mcjit_compiler(
            llvm.parse_assembly(""), host().target_machine()
        )
        self._can_write = True

    def address(self, kernel: Kernel) -> int:
        return self._addresses[kernel.key]

    def load(self, kernels: Iterable[Kernel], workers: int = 1) -> None:
        wanted = {k.key: k for k in kernels if k.key not in self._addresses}
        code = {key: self._read(key) for key in wanted}
        missing = [kernel for key, kernel in wanted.items() if code[key] is None]
        if missing:
            from dslc_runtime.cpu.compiling import compile_all  # it imports Numba

            for kernel, compiled in zip(missing, compile_all(missing, workers), strict=True):
                code[kernel.key] = compiled
                self._write(kernel.key, compiled)
            self.compiled += len(missing)
        for contents in code.values():
            self._linker.add_object_file(llvm.ObjectFileRef.from_data(contents))
        self._linker.finalize_object()
        self._addresses |= {key: self._linker.get_function_address(key) for key in code}

    def _read(self, key: str) -> bytes | None:
        """A damaged entry counts as missing."""
        with suppress(OSError):
            stored = (cache_folder() / key).read_bytes()
            checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            return code if checksum == _checksum(key, code) else None
        return None

    def _write(self, key: str, code: bytes) -> None:
        folder = cache_folder()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as private:  # others may be writing it too
                draft = Path(private, key)
                draft.write_bytes(_checksum(key, code) + code)
                draft.replace(folder / key)
        except OSError as error:
            if self._can_write:
                logging.getLogger("dslc").warning(
                    f"the kernel cache {folder} cannot be written ({error.strerror}), so the next "
                    "run will compile again; set DSLC_CACHE_DIR to a folder that can be"
                )
            self._can_write = False


@cache
def code_cache() -> CodeCache:
    return CodeCache()


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.blake2b(key.encode() + code, digest_size=_CHECKSUM_BYTES).digest()
