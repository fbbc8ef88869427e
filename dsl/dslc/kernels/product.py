"""Finds the matrix product in a kernel, for targets to tile."""

from dataclasses import dataclass

from dslc.kernels.kernel import Address, Apply, Kernel, Load, Reduction, ValueId


@dataclass(frozen=True)
class Product:
    """`value` sums `left * right` over the inner loops. All other values are its epilogue.

    Only `left` moves with the `rows` loops, and only `right` with the `columns` loops, the last of
    which is the result's fastest axis. An operand's buffer may hold a narrower float than `value`.
    """

    value: ValueId
    left: Address
    right: Address
    batch: tuple[int, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]


def find_product(kernel: Kernel) -> Product | None:
    """None for other kernels, and for products of integers or with a vector."""
    reductions = [(n, v) for n, v in enumerate(kernel.values) if isinstance(v, Reduction)]
    inner_stores = any(set(s.address.offset.axes) & set(kernel.inner) for s in kernel.stores)
    if len(reductions) != 1 or inner_stores or not kernel.inner:
        return None
    ((number, reduction),) = reductions
    term = kernel.values[reduction.operand]
    is_product = reduction.function == "add" and isinstance(term, Apply) and term.function == "mul"
    if not is_product or not isinstance(term, Apply) or reduction.dtype.kind != "f":
        return None
    left, right = (_plain_load(kernel, operand) for operand in term.operands)
    if left is None or right is None:
        return None
    free = [a for a in kernel.outer if (a in left.offset.axes) != (a in right.offset.axes)]
    if free and free[-1] in left.offset.axes:
        left, right = right, left
    rows = tuple(loop for loop in free if loop in left.offset.axes)
    columns = tuple(loop for loop in free if loop in right.offset.axes)
    batch = tuple(loop for loop in kernel.outer if loop not in free)
    return Product(number, left, right, batch, rows, columns) if rows and columns else None


def _plain_load(kernel: Kernel, number: ValueId) -> Address | None:
    value = kernel.values[number]
    if isinstance(value, Apply) and value.function == "cast":
        value = kernel.values[value.operands[0]]
    if isinstance(value, Load) and value.guard is None and not value.address.indirect:
        return value.address
    return None
