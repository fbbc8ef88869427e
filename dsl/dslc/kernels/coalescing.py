"""Merges loops that every index steps through as if they were one, and cuts a loop in two."""

from collections.abc import Callable
from dataclasses import replace
from itertools import permutations

from dslc.ir.affine import Affine
from dslc.kernels.kernel import Address, Kernel, Load, Position, Value


def coalesce_loops(kernel: Kernel) -> Kernel:
    indices = [address.offset for address in kernel.addresses]
    indices += [value.index for value in kernel.values if isinstance(value, Position)]
    in_order = any(store.address.indirect for store in kernel.stores)
    for slow, fast in permutations(range(len(kernel.sizes)), 2):
        size = kernel.sizes[fast]
        alike = (slow in kernel.inner) == (fast in kernel.inner)
        allowed = alike and (fast == slow + 1 or not in_order)
        if allowed and all(i.coefficient(slow) == i.coefficient(fast) * size for i in indices):
            return coalesce_loops(_merge(kernel, slow, fast))
    return kernel


def _merge(kernel: Kernel, slow: int, fast: int) -> Kernel:
    kept = [loop for loop in range(len(kernel.sizes)) if loop != slow]
    renumbered = {loop: Affine.along(new) for new, loop in enumerate(kept)} | {slow: Affine()}
    sizes = [kernel.sizes[loop] * (kernel.sizes[slow] if loop == fast else 1) for loop in kept]
    inner = tuple(kept.index(loop) for loop in kernel.inner if loop != slow)
    merged = replace(kernel, sizes=tuple(sizes), inner=inner)
    return map_indices(merged, lambda index: index.substitute(renumbered))


def split_loop(kernel: Kernel, loop: int, parts: int) -> Kernel:
    """`loop` counts the parts, and a new loop after it runs through each."""
    length = kernel.sizes[loop] // parts
    positions = [Affine.along(n + (n >= loop)) for n in range(len(kernel.sizes))]
    positions[loop] += Affine.along(loop) * length
    sizes = (*kernel.sizes[:loop], parts, length, *kernel.sizes[loop + 1 :])
    split = replace(kernel, sizes=sizes, inner=tuple(n + (n > loop) for n in kernel.inner))
    return map_indices(split, lambda index: index.substitute(positions))


def map_indices(kernel: Kernel, change: Callable[[Affine], Affine]) -> Kernel:
    def in_address(address: Address) -> Address:
        return replace(address, offset=change(address.offset))

    def in_value(value: Value) -> Value:
        if isinstance(value, Position):
            return replace(value, index=change(value.index))
        return (
            replace(value, address=in_address(value.address)) if isinstance(value, Load) else value
        )

    stores = tuple(replace(store, address=in_address(store.address)) for store in kernel.stores)
    return replace(kernel, values=tuple(map(in_value, kernel.values)), stores=stores)
