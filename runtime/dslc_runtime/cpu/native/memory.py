"""Loads and stores of vectors, at the ragged end of an axis too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from dslc_runtime.cpu.native.vector import (
    I8,
    I32,
    I64,
    Vector,
    bits_of,
    call,
    element_type,
    type_suffix,
    vector_type,
)
from dslc_runtime.execution.state import ALIGNMENT

Number = Any  # an int, or an i64 where it is known only at run time

OUT_OF_MEMORY = 8
OUT_OF_BOUNDS = 7  # the status that a checked kernel returns; Numba gives 1 and below meanings


@dataclass(frozen=True)
class Lanes:
    """`width` lanes where `is_full`, and otherwise `tail`."""

    builder: Any
    width: int
    tail: Number
    is_full: Any  # an i1, or a bool where it never varies

    def either(self, emit: Callable[[Number], Sequence[Any]]) -> Sequence[Any]:
        """Emits code for each count of lanes, and merges the LLVM values that it gives."""
        if isinstance(self.is_full, bool):
            return emit(self.width if self.is_full else self.tail)
        return branch(self.builder, self.is_full, lambda: emit(self.width), lambda: emit(self.tail))


def branch(
    builder: Any, test: Any, usual: Callable[[], Sequence[Any]], other: Callable[[], Sequence[Any]]
) -> list[Any]:
    ends = []
    with builder.if_else(test, likely=True) as arms:
        for arm, emit in zip(arms, (usual, other), strict=True):
            with arm:
                ends.append((emit(), builder.block))
    merged = [builder.phi(value.type) for value in ends[0][0]]
    for values, block in ends:
        for phi, value in zip(merged, values, strict=True):
            phi.add_incoming(value, block)
    return merged


def stored_type(dtype: str) -> Any:
    return I8 if dtype == "bool" else element_type(dtype)


@dataclass(frozen=True)
class Buffer:
    """With `checked`, an access outside `count` elements ends the kernel with OUT_OF_BOUNDS."""

    builder: Any
    dtype: str
    pointer: Any
    count: Any
    checked: bool

    @staticmethod
    def on_stack(builder: Any, dtype: str, count: int, checked: bool) -> "Buffer":
        pointer = cgutils.alloca_once(builder, stored_type(dtype), size=count)
        pointer.align = 64
        return Buffer(builder, dtype, pointer, I64(count), checked)

    @staticmethod
    def on_heap(builder: Any, dtype: str, count: Any, checked: bool) -> "Buffer":
        """The block's own address is kept just before the aligned part, for `release`."""
        size = advance(builder, I64(2 * ALIGNMENT), (count, bits_of(dtype) // 8))
        block = builder.ptrtoint(call(builder, "malloc", I8.as_pointer(), size), I64)
        with builder.if_then(builder.icmp_unsigned("==", block, I64(0)), likely=False):
            builder.ret(I32(OUT_OF_MEMORY))
        start = builder.and_(builder.add(block, I64(ALIGNMENT + 8)), I64(-ALIGNMENT))
        builder.store(block, builder.inttoptr(builder.sub(start, I64(8)), I64.as_pointer()))
        pointer = builder.inttoptr(start, stored_type(dtype).as_pointer())
        return Buffer(builder, dtype, pointer, count, checked)

    def bitcast(self, dtype: str) -> "Buffer":
        builder = self.builder
        pointer = builder.bitcast(self.pointer, stored_type(dtype).as_pointer())
        count = builder.udiv(builder.mul(self.count, I64(bits_of(self.dtype))), I64(bits_of(dtype)))
        return Buffer(builder, dtype, pointer, count, self.checked)

    def release(self) -> None:
        builder = self.builder
        kept = builder.gep(builder.bitcast(self.pointer, I64.as_pointer()), [I64(-1)])
        call(builder, "free", ir.VoidType(), builder.inttoptr(builder.load(kept), I8.as_pointer()))

    @property
    def _stored(self) -> str:
        return "uint8" if self.dtype == "bool" else self.dtype

    @property
    def _itemsize(self) -> int:
        return bits_of(self.dtype) // 8

    def _check(self, offsets: Vector, mask: Vector) -> None:
        limit = Vector(self.builder, "uint64", self.count).spread(offsets.width)
        outside = (offsets.cast("uint64") >= limit) & mask
        as_bits = self.builder.bitcast(outside.value, ir.IntType(offsets.width))
        with self.builder.if_then(self.builder.icmp_unsigned("!=", as_bits, as_bits.type(0))):
            self.builder.ret(I32(OUT_OF_BOUNDS))

    def _run(self, offset: Any, width: int) -> Vector:
        start = Vector(self.builder, "int64", offset).spread(width)
        return start + Vector.of(self.builder, "int64", range(width))

    def _address(self, offset: Any, width: int, mask: Vector | None = None) -> Any:
        if self.checked:
            self._check(self._run(offset, width), mask or first_lanes(self.builder, width, width))
        address = self.builder.gep(self.pointer, [offset])
        kind = vector_type(stored_type(self.dtype), width)
        return self.builder.bitcast(address, kind.as_pointer())

    def _vector(self, value: Any) -> Vector:
        return Vector(self.builder, self._stored, value).cast(self.dtype)

    def load(
        self, offset: Any, width: int, count: Number = None, mask: Vector | None = None
    ) -> Vector:
        """Neighbouring elements: the first `count` lanes, where `mask` is true. The rest are 0."""
        count = width if count is None else count
        if mask is None and isinstance(count, int) and (count == width or count.bit_count() == 1):
            loaded = self.builder.load(self._address(offset, count), align=self._itemsize)
            return self._vector(loaded).widen(width)
        wanted = first_lanes(self.builder, count, width)
        mask = wanted if mask is None else _opaque(wanted & mask)
        zeros = Vector.of(self.builder, self._stored, [0] * width).value
        arguments = self._address(offset, width, mask), I32(self._itemsize), mask.value, zeros
        name = f"llvm.masked.load.{type_suffix(zeros.type)}.p0"
        return self._vector(call(self.builder, name, zeros.type, *arguments))

    def gather(self, offsets: Sequence[Any], width: int, mask: Vector | None = None) -> Vector:
        """One element for each of `offsets`, where `mask` is true."""
        tests = [None if mask is None else mask.lane(lane) for lane in range(len(offsets))]
        elements = [self.load_if(*each, 1).value for each in zip(tests, offsets, strict=True)]
        return Vector.from_lanes(self.builder, self.dtype, elements, width)

    def load_if(self, test: Any, offset: Any, width: int, count: Number = None) -> Vector:
        if test is None:
            return self.load(offset, width, count)
        zeros = Vector.of(self.builder, self.dtype, [0] * width).value
        loaded = branch(
            self.builder, test, lambda: [self.load(offset, width, count).value], lambda: [zeros]
        )
        return Vector(self.builder, self.dtype, loaded[0])

    def store(self, offset: Any, value: Vector, count: Number = None) -> None:
        """The first `count` lanes. A masked store is slow on some processors, and a last resort."""
        value = value.cast(self._stored)
        if not isinstance(count, int | None):
            mask = first_lanes(self.builder, count, value.width)
            place = self._address(offset, value.width, mask), I32(self._itemsize), mask.value
            name = f"llvm.masked.store.{type_suffix(value.value.type)}.p0"
            call(self.builder, name, ir.VoidType(), value.value, *place)
            return
        if count not in (None, value.width):
            value = value.shuffle(range(count or 0))
        self.builder.store(value.value, self._address(offset, value.width), align=self._itemsize)

    def clear(self, count: int) -> None:
        self._address(I64(count - 1), 1)  # which checks it
        cgutils.memset(self.builder, self.pointer, I64(count * self._itemsize), 0)

    def prefetch(self, offset: Any) -> None:
        """Never faults, wherever it points."""
        address = self.builder.bitcast(self.builder.gep(self.pointer, [offset]), I8.as_pointer())
        for_reading, keep_close, data = I32(0), I32(3), I32(1)
        call(
            self.builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, keep_close, data
        )


def _opaque(mask: Vector) -> Vector:
    """The same mask, with no lane that LLVM can know.

    Its x86 back end (version 22) loads lanes that it knows to be off, beside ones that it does not.
    """
    builder = mask.builder
    with builder.goto_entry_block():
        zero = builder.asm(ir.FunctionType(I32, [I32]), "", "=r,0", [I32(0)], side_effect=False)
    return -mask.cast("int32") < Vector(builder, "int32", zero).spread(mask.width)


def first_lanes(builder: Any, count: Number, width: int) -> Vector:
    if isinstance(count, int):
        return Vector.of(builder, "bool", [lane < count for lane in range(width)])
    limit = Vector(builder, "int64", count).cast("int32").spread(width)
    return Vector.of(builder, "int32", range(width)) < limit


def as_i64(number: Number) -> Any:
    return I64(number) if isinstance(number, int) else number


def advance(builder: Any, offset: Any, *distances: Number | tuple[Number, Number]) -> Any:
    """`offset` plus each distance. A pair stands for its product."""
    known = 0
    for distance in distances:
        a, b = distance if isinstance(distance, tuple) else (distance, 1)
        if isinstance(a, int) and isinstance(b, int):
            known += a * b
        else:
            product = a if is_one(b) else builder.mul(as_i64(a), as_i64(b))
            offset = builder.add(offset, product)
    return builder.add(offset, I64(known)) if known else offset


def is_one(number: Number) -> bool:
    return isinstance(number, int) and number == 1


def lane_distances(builder: Any, stride: Number, count: Number, width: int) -> list[Number]:
    """From the first lane. Where the count is known only at run time, lanes past it have 0."""
    lanes = range(count if isinstance(count, int) else width)
    if isinstance(stride, int):
        distances = [lane * stride for lane in lanes]
    else:
        distances = [builder.mul(I64(lane), stride) for lane in lanes]
    if isinstance(count, int):
        return distances
    in_use = [builder.icmp_signed("<", I64(lane), count) for lane in lanes]
    return [builder.select(in_use[lane], as_i64(distances[lane]), I64(0)) for lane in lanes]


def _offsets(builder: Any, offset: Any, stride: Number, count: Number, width: int) -> list[Any]:
    distances = lane_distances(builder, stride, count, width)
    if not isinstance(offset, Vector):
        return [advance(builder, offset, distance) for distance in distances]
    if not isinstance(count, int):
        offset = first_lanes(builder, count, width).choose(offset, offset.shuffle([0] * width))
    return [advance(builder, offset.lane(lane), each) for lane, each in enumerate(distances)]


def load(
    buffer: Buffer, offset: Any, lanes: Lanes, stride: Number, inside: Vector | None
) -> Vector:
    """`offset` is an i64, or a Vector with one for each lane."""
    builder, width = buffer.builder, lanes.width

    def emit(count: Number) -> list[Any]:
        if isinstance(offset, Vector) or not is_one(stride):
            mask = inside and inside.spread(width) & first_lanes(builder, count, width)
            offsets = _offsets(builder, offset, stride, count, width)
            return [buffer.gather(offsets, width, mask).value]
        if inside is not None and inside.width == 1:
            return [buffer.load_if(inside.lane(0), offset, width, count).value]
        return [buffer.load(offset, width, count, inside).value]

    return Vector(builder, buffer.dtype, lanes.either(emit)[0])


def store(buffer: Buffer, offset: Any, value: Vector, lanes: Lanes, stride: Number) -> None:
    def emit(count: Number) -> list[Any]:
        if is_one(stride):
            buffer.store(offset, value, count)
            return []
        places = list(enumerate(_offsets(buffer.builder, offset, stride, count, lanes.width)))
        # Lanes that are not in use write where the first does, so it goes last.
        for lane, place in places if isinstance(count, int) else reversed(places):
            buffer.store(place, value.shuffle([lane]))
        return []

    lanes.either(emit)
