"""Each dot product where there are instructions for it: in the assembly, and under QEMU."""

import shutil
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir

from dslc.ir.primitives.packed import DOTS, dtype_of
from dslc.targets.c.header import header_for
from dslc_runtime.cpu.host import Host
from dslc_runtime.cpu.native import dots
from dslc_runtime.cpu.native.vector import Vector, element_type
from tests.training.support import process

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_a_scratch_folder")]

X86, ARM = "x86_64-linux-gnu", "aarch64-linux-gnu"
SSSE3 = "+sse2,+ssse3"
AVX512 = f"{SSSE3},+avx,+avx2,+avx512f,+avx512vl,+avx512bw,+avx512vnni,+avx512bf16"
# What LLVM is told, and what a C compiler is.
PROCESSORS = {
    "core2": (Host(X86, "core2", SSSE3), "-march=core2"),
    "alderlake": (Host(X86, "alderlake", f"{SSSE3},+avx,+avx2,+avxvnni"), "-march=alderlake"),
    "zen4": (Host(X86, "znver4", AVX512), "-march=cooperlake"),
    "neoverse": (Host(ARM, "neoverse-v1", "+neon,+bf16,+dotprod"), "-march=armv8.6-a+dotprod"),
}
INSTRUCTIONS = [
    ("core2", "dot_int16", "pmaddwd"),
    ("core2", "dot_uint8_int7", "pmaddubsw"),
    ("alderlake", "dot_uint8_int8", "vpdpbusd"),
    ("zen4", "dot_bfloat16", "vdpbf16ps"),
    ("zen4", "dot_int16", "pmaddwd"),
    ("zen4", "dot_uint8_int7", "pmaddubsw"),
    ("zen4", "dot_uint8_int8", "vpdpbusd"),
    ("neoverse", "dot_bfloat16", "bfdot"),
    ("neoverse", "dot_int8", "sdot"),
]
EMULATORS = {"core2": ["qemu-x86_64"], "neoverse": ["qemu-aarch64", "-cpu", "max"]}
MAIN = """
#include <stdio.h>
void apply(void *);
int main(void) {
    _Alignas(64) char words[48];
    if (!fread(words, 48, 1, fopen("in", "rb"))) return 1;
    apply(words);
    return !fwrite(words + 32, 16, 1, fopen("out", "wb"));
}
"""


def needs(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    return program


def by_llvm(processor, dot, dtype, monkeypatch):
    host = PROCESSORS[processor][0]
    monkeypatch.setattr(dots, "host", lambda: host)
    module, kind = ir.Module(), ir.VectorType(element_type(dtype), host.vector_bytes // 4)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [kind.as_pointer()]), "apply")
    builder = ir.IRBuilder(function.append_basic_block())
    places = [builder.gep(function.args[0], [ir.IntType(32)(n)]) for n in range(3)]
    total = dots.DOTS[dot](*(Vector(builder, dtype, builder.load(x)) for x in places))
    builder.store(total.value, places[2])
    builder.ret_void()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return host.target_machine().emit_assembly(llvm.parse_assembly(str(module)))


def by_c(compiler, processor, dot, dtype):
    host, flag = PROCESSORS[processor]
    kind = f"{dtype[0]}32x{host.vector_bytes // 4}"
    source = f"void apply({kind} *x) {{ x[2] = {dot}_{kind}(x[0], x[1], x[2]); }}\n"
    Path("dot.c").write_text(header_for([source]) + source)
    command = [needs(f"{host.triple}-gcc")]
    if compiler == "clang":
        command = [needs("clang"), f"--target={host.triple}", "-fno-addrsig"]
    return process(*command, flag, "-O2", "-S", "dot.c", "-o", "-").succeeded().out


@pytest.mark.parametrize("compiler", ["llvm", "gcc", "clang"])
@pytest.mark.parametrize(("processor", "dot", "instruction"), INSTRUCTIONS)
def test_the_instruction(processor, dot, instruction, compiler, monkeypatch):
    host, dtype = PROCESSORS[processor][0], "float32" if dot == "dot_bfloat16" else "int32"
    assert dot in host.dots
    if compiler == "llvm":
        assembly = by_llvm(processor, dot, dtype, monkeypatch)
    else:
        assembly = by_c(compiler, processor, dot, dtype)
    assert instruction in assembly or "vpdpwssd" in assembly
    if processor not in EMULATORS:
        return

    Path("dot.s").write_text(assembly)
    Path("main.c").write_text(MAIN)
    linker = needs(f"{host.triple}-gcc"), PROCESSORS[processor][1], "-static"
    process(*linker, "dot.s", "main.c", "-o", "dot").succeeded()
    random, total = np.random.default_rng(0), np.arange(4, dtype=dtype)
    a, b = (
        random.integers(
            *(0, 256) if x == "uint8" else (-64, 65), 16 // dtype_of(x).itemsize
        ).astype(dtype_of(x))
        for x in DOTS[dot]
    )
    Path("in").write_bytes(a.tobytes() + b.tobytes() + total.tobytes())
    process(needs(EMULATORS[processor][0]), *EMULATORS[processor][1:], "./dot").succeeded()
    products = a.astype(dtype) * b.astype(dtype)
    np.testing.assert_array_equal(np.fromfile("out", dtype), total + products.reshape(4, -1).sum(1))
