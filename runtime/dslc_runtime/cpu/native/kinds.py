"""Numba's types for the things that kernels handle, and their form in LLVM."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import models, register_model, typeof_impl

from dslc_runtime.cpu.language import Element
from dslc_runtime.cpu.native.memory import stored_type
from dslc_runtime.cpu.native.tiles import register_lanes
from dslc_runtime.cpu.native.vector import I8, I64, element_type, vector_type


class Kind(types.Type):  # type: ignore[misc]
    """A type whose identity is its attributes."""

    def __init__(self, llvm_type: Any, *attributes: Any) -> None:
        self.llvm_type = llvm_type
        described = ", ".join(map(str, attributes))
        super().__init__(f"{type(self).__name__.removesuffix('Kind')}({described})")


class ElementKind(Kind):
    def __init__(self, dtype: str) -> None:
        self.element = dtype
        super().__init__(I8.as_pointer(), dtype)


class VectorKind(Kind):
    def __init__(self, dtype: str, width: int) -> None:
        self.element, self.width = dtype, width
        super().__init__(vector_type(element_type(dtype), width), dtype, width)


class BufferKind(Kind):
    """A pointer, and the number of elements behind it."""

    def __init__(self, dtype: str) -> None:
        self.element = dtype
        super().__init__(ir.LiteralStructType([stored_type(dtype).as_pointer(), I64]), dtype)


class LanesKind(Kind):
    """Its value is what is left of the axis. `size` is that of the whole, if it is known now."""

    def __init__(self, size: int | None, width: int) -> None:
        self.size, self.width = size, width
        super().__init__(I64, size, width)


class TileKind(Kind):
    def __init__(self, dtype: str, rows: int, width: int) -> None:
        self.element, self.rows, self.width = dtype, rows, width
        lanes = register_lanes(dtype, width)
        registers = ir.ArrayType(vector_type(element_type(dtype), lanes), rows * width // lanes)
        super().__init__(registers, dtype, rows, width)


class TeamKind(Kind):
    """Which part of a launch this is, and of how many."""

    def __init__(self) -> None:
        super().__init__(ir.LiteralStructType([I64, I64]))


class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Kind) -> None:
        super().__init__(manager, kind, kind.llvm_type)


for _kind in Kind.__subclasses__():
    register_model(_kind)(_Model)
typeof_impl.register(Element)(lambda element, _: ElementKind(element.name))
