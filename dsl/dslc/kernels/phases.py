"""What a kernel does at each outer position: passes of reductions, inner stores, outer stores."""

from collections import defaultdict

from dslc.kernels.kernel import Kernel, Reduction, Store, ValueId, operands_of


def is_scatter(kernel: Kernel) -> bool:
    return any(store.address.indirect for store in kernel.stores)


def reductions_of(kernel: Kernel) -> dict[ValueId, Reduction]:
    return {n: value for n, value in enumerate(kernel.values) if isinstance(value, Reduction)}


def passes_of(kernel: Kernel) -> list[dict[ValueId, Reduction]]:
    """Reductions that do not need each other share a pass over the inner loops."""
    depths: list[int] = []
    passes: dict[int, dict[ValueId, Reduction]] = defaultdict(dict)
    for n, value in enumerate(kernel.values):
        depths.append(max((depths[x] for x in operands_of(value)), default=0))
        if isinstance(value, Reduction):
            passes[depths[n]][n] = value
            depths[n] += 1
    return [passes[depth] for depth in sorted(passes)]


def inner_stores(kernel: Kernel) -> list[Store]:
    return [store for store in kernel.stores if _is_inner(store, kernel)]


def outer_stores(kernel: Kernel) -> list[Store]:
    return [store for store in kernel.stores if not _is_inner(store, kernel)]


def _is_inner(store: Store, kernel: Kernel) -> bool:
    return bool(store.address.indirect or set(store.address.offset.axes) & set(kernel.inner))
