"""A kernel's machine code: from the cache folder, or else compiled."""

import hashlib
import sys
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path

from dslc_runtime.cuda.kernel import Kernel
from dslc_runtime.execution.caching import StoredCode, describe_code

Capability = tuple[int, int]

COMPILERS = ("numba", "numba-cuda", "cuda-toolkit")


@lru_cache(maxsize=4096)
def key_of(kernel: Kernel) -> str:
    """Also the name of its entry point. The kernel's own name and comments are no part of it."""
    signature = kernel.dtypes, kernel.size_count
    described = _toolchain(), signature, kernel.threads, describe_code(kernel.function)
    return "k" + hashlib.blake2b(repr(described).encode(), digest_size=16).hexdigest()


def ptx_of(kernel: Kernel) -> str:
    """One text serves every GPU, so that only assembling depends on the model."""
    name = f"{key_of(kernel)}.ptx"
    code = _stored().read(name)
    if code is None:
        from dslc_runtime.cuda.native.compiler import compile_ptx  # it imports Numba

        code = compile_ptx(kernel, key_of(kernel)).encode()
        _stored().write(name, code)
    return code.decode()


def cubin_of(kernel: Kernel, capability: Capability) -> bytes:
    architecture = f"sm_{capability[0]}{capability[1]}"
    name = f"{key_of(kernel)}.{architecture}"
    code = _stored().read(name)
    if code is None:
        code = assemble(ptx_of(kernel), architecture)
        _stored().write(name, code)
    return code


def assemble(ptx: str, architecture: str) -> bytes:
    """Not left to the driver, which refuses the PTX of a toolkit newer than itself."""
    from cuda.core import Linker, LinkerOptions, ObjectCode

    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=LinkerOptions(arch=architecture))
    return bytes(linker.link("cubin").code)


@cache
def _stored() -> StoredCode:
    return StoredCode()


@cache
def _toolchain() -> str:
    """All that turns the same kernel into other machine code."""
    package = Path(__file__).parent
    sources = [*sorted(package.glob("native/*.py")), package / "language.py"]
    sources.append(package.parent / "execution/hashing.py")
    digest = hashlib.blake2b(b"".join(source.read_bytes() for source in sources)).hexdigest()
    return " ".join([digest, str(sys.implementation.cache_tag), *map(version, COMPILERS)])
