"""Finds what one pass over a row should keep, so that later passes need not compute it again."""

from dslc.kernels.kernel import Apply, Kernel, Load, ValueId, cost_of, operands_of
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
