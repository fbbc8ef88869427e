"""The processor that kernels are compiled for."""

from dataclasses import dataclass
from functools import cache
from typing import Any

# Every x86-64 has these, whatever it reports. Without cx8, LLVM calls a library for atomics.
_X86_64_BASELINE = ("64bit", "cmov", "cx8", "fxsr", "sse", "sse2")

# The features that give each dot product of narrow numbers, on vectors of so many bytes.
_DOTS: dict[str, dict[str, tuple[int, ...]]] = {
    "dot_bfloat16": {"avx512bf16": (16, 32, 64), "bf16": (16,)},
    "dot_int16": {"sse2": (16,), "avx2": (32,), "avx512bw": (64,)},
    "dot_int8": {"dotprod": (16,)},
    "dot_uint8_int7": {"ssse3": (16,), "avx2": (32,), "avx512bw": (64,)},
    "dot_uint8_int8": {"avxvnni": (16, 32), "avx512vnni": (16, 32, 64)},
}


@dataclass(frozen=True)
class Host:
    triple: str
    cpu: str
    features: str

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def converts_float16(self) -> bool:
        """Whether it has instructions for that, to and from float32."""
        return "+f16c" in self.features.split(",") or self.triple.startswith(("aarch64", "arm64"))

    @property
    def vector_bytes(self) -> int:
        flags = self.features.split(",")
        return 64 if "+avx512vl" in flags else 32 if "+avx" in flags else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    def has_dot(self, name: str, vector_bytes: int) -> bool:
        flags, features = self.features.split(","), _DOTS[name].items()
        return any(f"+{feature}" in flags and vector_bytes in sizes for feature, sizes in features)

    @property
    def dots(self) -> tuple[str, ...]:
        """Those that it has instructions for, on a whole register."""
        return tuple(name for name in _DOTS if self.has_dot(name, self.vector_bytes))

    def target_machine(self) -> Any:
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.cpu, self.features, opt=2, jit=True)


@cache
def host() -> Host:
    import llvmlite.binding as llvm  # slow, and --check needs no processor

    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if triple.startswith("x86_64"):
        features.update(dict.fromkeys(_X86_64_BASELINE, True))
    return Host(triple, llvm.get_host_cpu_name(), features.flatten())
