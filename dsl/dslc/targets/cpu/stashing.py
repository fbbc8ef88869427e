"""Finds what one pass over a row should keep, so that later passes need not compute it again."""

from dslc.kernels.kernel import Apply, Kernel, Load, Store, ValueId, cost_of, operands_of
from dslc.kernels.phases import inner_stores, passes_of

RELOAD_COST = 2


def worth_keeping(kernel: Kernel) -> dict[ValueId, int]:
    """Values that vary with all the inner loops, each with the pass that first computes it."""
    costs: list[int] = []
    for value, loops in zip(kernel.values, kernel.loops_of, strict=True):
        own = cost_of(value.function) if isinstance(value, Apply) else int(isinstance(value, Load))
        in_row = loops.issuperset(kernel.inner)
        costs.append(own + sum(costs[x] for x in operands_of(value)) if in_row else 0)

    needs = [[reduction.operand for reduction in each.values()] for each in passes_of(kernel)]
    needs.append([store.value for store in inner_stores(kernel)])
    first_pass: dict[ValueId, int] = {}
    kept: dict[ValueId, int] = {}
    for turn, pending in enumerate(needs):
        seen = set()
        while pending:
            number = pending.pop()
            if number in seen or not costs[number]:
                continue
            seen.add(number)
            if first_pass.setdefault(number, turn) < turn and costs[number] > RELOAD_COST:
                kept[number] = first_pass[number]
            else:
                pending += operands_of(kernel.values[number])
    return kept


def stores_that_keep(kernel: Kernel, vector_loop: int | None) -> dict[ValueId, Store]:
    """A kept value that the kernel stores anyway goes there at once, and needs no scratch."""
    kept, buffers = worth_keeping(kernel), [address.buffer for address in kernel.addresses]
    return {
        store.value: store
        for store in inner_stores(kernel)
        if store.value in kept
        and buffers.count(store.address.buffer) == 1
        and not (store.address.indirect or store.combine)
        and kernel.loops_at(store.address) == kernel.loops_of[store.value]
        and (vector_loop is None or store.address.offset.coefficient(vector_loop) in (0, 1))
    }
