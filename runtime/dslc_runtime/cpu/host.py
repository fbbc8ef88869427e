"""The processor that kernels are compiled for."""

from dataclasses import dataclass
from functools import cache
from typing import Any

# Every x86-64 has these, whatever it reports. Without cx8, LLVM calls a library for atomics.
_X86_64_BASELINE = ("64bit", "cmov", "cx8", "fxsr", "sse", "sse2")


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
