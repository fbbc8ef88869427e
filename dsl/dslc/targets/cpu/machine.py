"""What the scheduler needs to know of a processor, and of the compiler that comes after it."""

from dataclasses import dataclass, replace

from dslc_runtime.cpu.host import host

VECTOR_BYTES = (0, 16, 32, 64)

_TERMS: dict[str | None, int] = {"dot_int16": 1, "dot_uint8_int7": 2, "dot_int7_uint8": 2}


@dataclass(frozen=True)
class Machine:
    vector_bytes: int  # of a register; 0 for scalar code
    vector_registers: int
    # LLVM cuts a vector of several registers into them. GCC would take it a lane at a time.
    splits_vectors: bool = False
    dots: tuple[str, ...] = ()  # the dot products of narrow numbers that it has instructions for

    @staticmethod
    def with_vectors(vector_bytes: int) -> "Machine":
        """Any processor whose vectors have this size."""
        return Machine(vector_bytes, 32 if vector_bytes == 64 else 16)

    def lanes(self, itemsize: int) -> int:
        """In one register."""
        return max(1, self.vector_bytes // itemsize)

    @property
    def why_bfloat16_is_slow(self) -> str | None:
        return (
            None if "dot_bfloat16" in self.dots else "this processor has no bfloat16 instructions"
        )

    def multiplying_by(self, dot: str | None) -> "Machine":
        """What is left for a tile: all but a fused multiply-add need registers for their terms."""
        terms = 3 if dot == "dot_bfloat16" and dot not in self.dots else _TERMS.get(dot, 0)
        return replace(self, vector_registers=self.vector_registers - terms)


def host_machine(splits_vectors: bool = False) -> Machine:
    return Machine(host().vector_bytes, host().vector_registers, splits_vectors, host().dots)
