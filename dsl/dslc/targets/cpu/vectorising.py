"""Chooses which of a kernel's loops runs in vectors, and how wide they are."""

import math

from dslc.kernels.kernel import Address, Kernel, Reduction
from dslc.kernels.phases import is_scatter, outer_stores, reductions_of
from dslc.targets.cpu.machine import Machine

BYTES_PER_CYCLE = 32
FOLD_CYCLES = 8  # to combine the lanes of a vector
LIGHT = 12  # instructions for each element


def choose_vector_loop(kernel: Kernel, machine: Machine) -> int | None:
    if not machine.vector_bytes:
        return None
    # A scatter's inner loops may hit one element twice, so they run one step at a time.
    allowed = kernel.outer if is_scatter(kernel) else range(len(kernel.sizes))
    return min([*reversed(allowed), None], key=lambda loop: cycles(kernel, loop, machine))


def cycles(kernel: Kernel, loop: int | None, machine: Machine) -> float:
    """A rough time with vectors along this loop. Each lane of a strided access is on its own."""
    memory = kernel.bytes_moved / BYTES_PER_CYCLE
    if loop is None:
        return memory + kernel.cost / 2
    size = kernel.sizes[loop]
    arithmetic = kernel.cost / 2 * math.ceil(size / register_lanes(kernel, loop, machine)) / size
    strided = sum(kernel.extent(kernel.loops_at(address)) for address in _strided(kernel, loop))
    folds = kernel.extent(kernel.outer) * len(reductions_of(kernel)) * (loop in kernel.inner)
    return memory + arithmetic + strided + folds * FOLD_CYCLES


def choose_width(kernel: Kernel, loop: int | None, machine: Machine) -> int:
    """Several registers at once hide each other's latency. Strided ones only make more code."""
    if loop is None:
        return 1
    lanes, size = register_lanes(kernel, loop, machine), kernel.sizes[loop]
    is_light_sum = kernel.inner and kernel.cost <= LIGHT * math.prod(kernel.sizes)
    strided = _strided(kernel, loop)
    only_stores_sum = (
        is_light_sum and strided == [store.address for store in outer_stores(kernel)][:1]
    )
    is_single = (strided and not only_stores_sum) or not machine.splits_vectors
    width = lanes * (1 if is_single else 4 if is_light_sum else 2)
    while width >= 2 * size or (width > lanes and -size % width >= lanes and size < 4 * width):
        width //= 2
    return width


def register_lanes(kernel: Kernel, loop: int, machine: Machine) -> int:
    """Narrow elements are counted as 32 bits, which is what they are soon cast to."""
    pairs = list(zip(kernel.values, kernel.loops_of, strict=True))
    if machine.splits_vectors:  # integers only find addresses, and may take two registers
        is_wide = any(value.dtype == "float64" for value, loops in pairs if loops)
    else:
        in_lanes = [v for v, loops in pairs if loop in loops or isinstance(v, Reduction)]
        is_wide = any(value.dtype.itemsize == 8 for value in in_lanes)
        is_wide |= any(_is_gathered(kernel, address, loop) for address in kernel.addresses)
    return machine.lanes(8 if is_wide else 4)


def _strided(kernel: Kernel, loop: int) -> list[Address]:
    return [
        address
        for address in kernel.addresses
        if address.offset.coefficient(loop) not in (0, 1) or _is_gathered(kernel, address, loop)
    ]


def _is_gathered(kernel: Kernel, address: Address, loop: int) -> bool:
    return any(loop in kernel.loops_of[index] for index, _ in address.indirect)
