"""A kernel: a nest of loops over flat buffers. It has no names, so equal layers make equal ones.

At each position of the outer loops, which are independent, a kernel evaluates its values and then
makes its stores. A Reduction runs the inner loops. So does a Store whose offset depends on them.
A matrix product is `Reduction("add", Apply("mul", Load, Load))`, which a target finds and tiles.

A buffer may be both loaded and stored, but then only at the same offset. So it is enough to make
each element's loads before its stores, and inner stores before outer ones.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from dslc.ir.affine import Affine
from dslc.ir.primitives.elementwise import FUNCTIONS
from dslc.ir.primitives.packed import DOTS
from dslc.ir.types import DType, Scalar, Shape
from dslc.sizes import Size, estimate

ValueId = int  # a place in Kernel.values; operands come before their users


@dataclass(frozen=True)
class Address:
    """An element of a buffer: at `offset`, plus each of `indirect`'s values times its stride."""

    buffer: int
    offset: Affine
    indirect: tuple[tuple[ValueId, Size], ...] = ()


@dataclass(frozen=True)
class Literal:
    dtype: DType
    number: Scalar


@dataclass(frozen=True)
class Position:
    """An index, as int32."""

    dtype: DType
    index: Affine


@dataclass(frozen=True)
class Load:
    """Where `guard` is false the address is invalid: it must not be read, and the value is 0.

    A buffer that is only loaded may be read as another dtype, in which its addresses then count.
    """

    dtype: DType
    address: Address
    guard: ValueId | None = None


@dataclass(frozen=True)
class Apply:
    """One of the graph IR's elementwise FUNCTIONS, one of its DOTS, or "cast"."""

    dtype: DType
    function: str
    operands: tuple[ValueId, ...]


@dataclass(frozen=True)
class Reduction:
    dtype: DType
    function: str
    operand: ValueId


Value = Literal | Position | Load | Apply | Reduction


@dataclass(frozen=True)
class Store:
    """A scatter's is indirect: it must follow the order of the inner loops, and may `combine`."""

    address: Address
    value: ValueId
    combine: str | None = None


def cost_of(function: str) -> int:
    return 1 if function == "cast" or function in DOTS else FUNCTIONS[function].cost


def operands_of(value: Value) -> tuple[ValueId, ...]:
    match value:
        case Load(_, address, guard):
            return (*(index for index, _ in address.indirect), *(() if guard is None else [guard]))
        case Apply(_, _, operands):
            return operands
        case Reduction(_, _, operand):
            return (operand,)
    return ()


@dataclass(frozen=True)
class Kernel:
    buffers: tuple[DType, ...]
    sizes: Shape  # of the loops; only a symbol may be 0 or 1. Outer ones are in the result's order
    inner: tuple[int, ...]
    values: tuple[Value, ...]
    stores: tuple[Store, ...]

    @property
    def outer(self) -> tuple[int, ...]:
        return tuple(loop for loop in range(len(self.sizes)) if loop not in self.inner)

    def extent(self, loops: Iterable[int]) -> int:
        return math.prod(self.sizes[loop] for loop in loops)

    @cached_property
    def loops_of(self) -> list[frozenset[int]]:
        """The loops along which each value varies."""
        varying: list[frozenset[int]] = []
        for value in self.values:
            loops = frozenset[int]().union(*(varying[operand] for operand in operands_of(value)))
            match value:
                case Position(_, index) | Load(_, Address(_, index)):
                    loops = loops.union(index.axes)
                case Reduction():
                    loops = frozenset(self.outer)
            varying.append(loops)
        return varying

    @cached_property
    def flops(self) -> int:
        """Operations, each counted as one."""
        return self._work(lambda function: 1)

    @cached_property
    def cost(self) -> int:
        """A rough count of scalar instructions, loads and stores among them."""
        arithmetic = self._work(cost_of)
        return arithmetic + self.elements_moved

    @property
    def addresses(self) -> list[Address]:
        loaded = [value.address for value in self.values if isinstance(value, Load)]
        return loaded + [store.address for store in self.stores]

    @property
    def bitcasts(self) -> dict[int, DType]:
        """The buffers that are read as another dtype than their own."""
        loads = ((x.address.buffer, x.dtype) for x in self.values if isinstance(x, Load))
        return {buffer: dtype for buffer, dtype in loads if dtype != self.buffers[buffer]}

    @property
    def elements_moved(self) -> int:
        return sum(self._reach(address) for address in self.addresses)

    @property
    def bytes_moved(self) -> int:
        dtypes = dict(enumerate(self.buffers)) | self.bitcasts
        return sum(self._reach(a) * dtypes[a.buffer].itemsize for a in self.addresses)

    def loops_at(self, address: Address) -> frozenset[int]:
        """The loops along which an address varies."""
        through = (self.loops_of[index] for index, _ in address.indirect)
        return frozenset(address.offset.axes).union(*through)

    def _reach(self, address: Address) -> int:
        touched = self.extent(self.loops_at(address))
        low, high = address.offset.bounds(self.sizes)
        return touched if address.indirect else min(touched, high - low + 1, key=estimate)

    def _work(self, weight: Callable[[str], int]) -> int:
        total = 0
        for value, loops in zip(self.values, self.loops_of, strict=True):
            if isinstance(value, Apply):
                total += weight(value.function) * self.extent(loops)
            elif isinstance(value, Reduction):
                total += math.prod(self.sizes)
        return total
