"""The folder that keeps compiled kernels, and what of a kernel its key is made from."""

import hashlib
import logging
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_CHECKSUM_BYTES = 16


def cache_folder() -> Path:
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    caches = os.environ.get("XDG_CACHE_HOME", "").strip() or os.path.expanduser(usual)
    return Path(os.environ.get("DSLC_CACHE_DIR") or Path(caches, "dslc"))


class StoredCode:
    def __init__(self) -> None:
        self._can_write = True

    def read(self, key: str) -> bytes | None:
        """A damaged entry counts as missing."""
        with suppress(OSError):
            stored = (cache_folder() / key).read_bytes()
            checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            return code if checksum == _checksum(key, code) else None
        return None

    def write(self, key: str, code: bytes) -> None:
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


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.blake2b(key.encode() + code, digest_size=_CHECKSUM_BYTES).digest()


def describe_code(function: FunctionType) -> Any:
    """Its instructions and those of the helpers that it calls, without its name or its comments."""
    return _describe(function, set())


def _describe(value: Any, seen: set[FunctionType]) -> Any:
    function = getattr(value, "py_func", value)  # the function behind a Numba helper
    if isinstance(function, FunctionType):
        if function in seen:
            return function.__name__
        code, scope = function.__code__, function.__globals__
        used = [
            _describe(scope[name], seen | {function}) for name in code.co_names if name in scope
        ]
        return _describe(code, seen), used
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [_describe(c, seen) for c in value.co_consts]
    return value.__name__ if isinstance(value, ModuleType) else repr(value)
