"""Chooses which of a kernel's loops runs in vectors, and how wide they are."""

import math

from dslc.kernels.kernel import Address, Kernel
from dslc.kernels.phases import is_scatter, reductions_of
from dslc_runtime.cpu.host import host

BYTES_PER_CYCLE = 32
FOLD_CYCLES = 8  # to combine the lanes of a vector
LIGHT = 12  # instructions for each element


def choose_vector_loop(kernel: Kernel) -> int | None:
    # A scatter's inner loops may hit one element twice, so they run one step at a time.
    allowed = kernel.outer if is_scatter(kernel) else range(len(kernel.sizes))
    return min([*reversed(allowed), None], key=lambda loop: cycles(kernel, loop))


def cycles(kernel: Kernel, loop: int | None) -> float:
    """A rough time with vectors along this loop. Each lane of a strided access is on its own."""
    memory = kernel.bytes_moved / BYTES_PER_CYCLE
    if loop is None:
        return memory + kernel.cost / 2
    size = kernel.sizes[loop]
    arithmetic = kernel.cost / 2 * math.ceil(size / _register_lanes(kernel)) / size
    strided = sum(kernel.extent(kernel.loops_at(address)) for address in _strided(kernel, loop))
    folds = kernel.extent(kernel.outer) * len(reductions_of(kernel)) * (loop in kernel.inner)
    return memory + arithmetic + strided + folds * FOLD_CYCLES


def choose_width(kernel: Kernel, loop: int | None) -> int:
    """Several registers at once hide each other's latency. Strided ones only make more code."""
    if loop is None:
        return 1
    lanes, size = _register_lanes(kernel), kernel.sizes[loop]
    is_light_sum = kernel.inner and kernel.cost <= LIGHT * math.prod(kernel.sizes)
    width = lanes * (1 if _strided(kernel, loop) else 4 if is_light_sum else 2)
    while width >= 2 * size or (width > lanes and -size % width >= lanes and size < 4 * width):
        width //= 2
    return width


def _register_lanes(kernel: Kernel) -> int:
    varying = [v for v, loops in zip(kernel.values, kernel.loops_of, strict=True) if loops]
    doubles = any(value.dtype == "float64" for value in varying)
    return host().vector_bytes // (8 if doubles else 4)


def _strided(kernel: Kernel, loop: int) -> list[Address]:
    return [
        address
        for address in kernel.addresses
        if address.offset.coefficient(loop) not in (0, 1)
        or any(loop in kernel.loops_of[index] for index, _ in address.indirect)
    ]
