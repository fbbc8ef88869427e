"""The sizes in a kernel that are symbols."""

from collections.abc import Callable
from dataclasses import replace

from dslc.kernels.kernel import Address, Kernel, Literal, Load, Position, Value
from dslc.sizes import Size, Symbolic, estimate, symbols_in


def map_sizes(kernel: Kernel, change: Callable[[Size], Size]) -> Kernel:
    def in_address(address: Address) -> Address:
        indirect = tuple((row, change(stride)) for row, stride in address.indirect)
        return Address(address.buffer, address.offset.map_sizes(change), indirect)

    def in_value(value: Value) -> Value:
        match value:
            case Literal(_, Symbolic() as size):
                return replace(value, number=change(size))
            case Position(_, index):
                return replace(value, index=index.map_sizes(change))
            case Load(_, address):
                return replace(value, address=in_address(address))
        return value

    return replace(
        kernel,
        sizes=tuple(map(change, kernel.sizes)),
        values=tuple(map(in_value, kernel.values)),
        stores=tuple(replace(store, address=in_address(store.address)) for store in kernel.stores),
    )


def estimated(kernel: Kernel) -> Kernel:
    """The kernel at typical sizes, for choices that change only its speed."""
    return map_sizes(kernel, estimate)


def size_parameters(kernel: Kernel) -> list[str]:
    """The symbols that a kernel takes after its buffers."""
    sizes: list[Size] = []
    map_sizes(kernel, lambda size: sizes.append(size) or size)  # type: ignore[func-returns-value]
    return sorted({symbol.name for symbol in symbols_in(sizes)})
