"""The type rule and the code of each intrinsic in `language`."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from numba.core import cgutils, types

from dslc_runtime.cpu import language
from dslc_runtime.cpu.native import dots, halves, maths, memory, tiles
from dslc_runtime.cpu.native.binding import Argument, define, from_buffer
from dslc_runtime.cpu.native.kinds import BufferKind, LanesKind, TileKind, VectorKind
from dslc_runtime.cpu.native.memory import Buffer, advance, first_lanes
from dslc_runtime.cpu.native.vector import I64, Vector, bits_of
from dslc_runtime.cpu.settings import is_checked
from dslc_runtime.execution.state import ALIGNMENT


def _common(*kinds: Any) -> VectorKind | None:
    """The type that vectors and Python numbers meet in."""
    vectors = [kind for kind in kinds if isinstance(kind, VectorKind)]
    if len({vector.element for vector in vectors}) != 1:
        return None
    return VectorKind(vectors[0].element, max(vector.width for vector in vectors))


def _each_lane(function: Callable[..., Vector], *arguments: Argument) -> Vector:
    kind = _common(*(argument.kind for argument in arguments))
    assert kind is not None
    return function(*(argument.vector(kind.element, kind.width) for argument in arguments))


def _giving(dtype: str) -> Callable[..., VectorKind | None]:
    def result(a: Any, b: Any) -> VectorKind | None:
        kind = _common(a, b)
        return kind and VectorKind(dtype, kind.width)

    return result


def _define_arithmetic() -> None:
    pairs = (VectorKind, VectorKind), (VectorKind, types.Number), (types.Number, VectorKind)
    for sign in (
        operator.add,
        operator.sub,
        operator.mul,
        operator.truediv,
        operator.and_,
        operator.or_,
    ):
        define(sign, lambda a, b: _common(a, b), *pairs)(partial(_each_lane, sign))
    comparisons: dict[Any, Any] = {operator.eq: Vector.equals, operator.ne: Vector.differs}
    for sign in (operator.lt, operator.le, operator.gt, operator.ge, *comparisons):
        define(sign, _giving("bool"), *pairs)(partial(_each_lane, comparisons.get(sign, sign)))
    for unary in (operator.neg, operator.invert):
        define(unary, lambda x: _common(x), (VectorKind,))(partial(_each_lane, unary))
    for name, function in maths.FUNCTIONS.items():
        takes_two = name in ("maximum", "minimum", "fmod", "power")
        result = (lambda a, b: _common(a, b)) if takes_two else (lambda x: _common(x))
        define(getattr(language, name), result)(partial(_each_lane, function))
    for name, dot in dots.DOTS.items():
        define(getattr(language, name), lambda a, b, c: _common(a, b, c))(partial(_each_lane, dot))
    folds = {
        "sum": operator.add,
        "product": operator.mul,
        "maximum": maths.maximum,
        "minimum": maths.minimum,
    }
    for name, function in folds.items():
        intrinsic = getattr(language, f"lane_{name}")
        define(intrinsic, lambda x: VectorKind(x.element, 1))(partial(_fold, function))


def _fold(combine: Callable[[Vector, Vector], Vector], argument: Argument) -> Vector:
    x = argument.vector()
    while x.width > 1:
        half = x.width // 2
        x = combine(x.shuffle(range(half)), x.shuffle(range(half, 2 * half)))
    return x


_define_arithmetic()


def _widest(*kinds: Any) -> int:
    return max(getattr(kind, "width", 1) for kind in kinds)


@define(language.uniform, lambda key, salt, index: VectorKind("float32", _widest(key, salt, index)))
def _uniform(*arguments: Argument) -> Vector:
    return _each_lane(maths.uniform, *arguments)


def _where_result(test: Any, a: Any, b: Any) -> VectorKind | None:
    kind = _common(a, b)
    return kind and VectorKind(kind.element, _widest(test, kind))


@define(language.where, _where_result)
def _where(test: Argument, a: Argument, b: Argument) -> Vector:
    kind = _where_result(test.kind, a.kind, b.kind)
    assert kind is not None
    values = (x.vector(kind.element, kind.width) for x in (a, b))
    return test.vector(width=kind.width).choose(*values)


@define(language.cast, lambda value, dtype: VectorKind(dtype.element, value.width))
def _cast(value: Argument, dtype: Argument) -> Vector:
    return halves.cast(value.vector(), dtype.kind.element)


@define(
    language.constant,
    lambda dtype, number, width=None: VectorKind(
        dtype.element, width.literal_value if width else 1
    ),
)
def _constant(dtype: Argument, number: Argument, width: Argument) -> Vector:
    return number.vector(dtype.kind.element, width.literal(1))


@define(language.ramp, lambda start, step, lanes: VectorKind("int32", lanes.width))
def _ramp(start: Argument, step: Argument, lanes: Argument) -> Vector:
    width = lanes.kind.width
    steps = Vector.of(start.builder, "int32", range(width)) * step.vector("int32", width)
    return start.vector("int32", width) + steps


@define(language.only, lambda value, lanes, otherwise: VectorKind(value.element, lanes.width))
def _only(value: Argument, lanes: Argument, otherwise: Argument) -> Any:
    dtype, width = value.kind.element, lanes.kind.width
    kept, other = value.vector(width=width), otherwise.vector(dtype, width)
    return lanes.lanes().either(
        lambda count: [first_lanes(value.builder, count, width).choose(kept, other).value]
    )[0]


def _of_integers(a: Any, b: Any) -> Any:
    return types.int64 if isinstance(a, types.Integer) and isinstance(b, types.Integer) else None


def _pick(sign: str, a: Argument, b: Argument) -> Any:
    first, second = a.integer(), b.integer()
    return a.builder.select(a.builder.icmp_signed(sign, first, second), first, second)


# Numba's own `min` and `max` are Python, which it would have to compile.
for _builtin, _sign in ((min, "<"), (max, ">")):
    define(_builtin, _of_integers, (types.Integer, types.Integer))(partial(_pick, _sign))


def _share_bound(further: int, team: Argument, count: Argument) -> Any:
    builder = team.builder
    part, parts = (builder.extract_value(team.value, field) for field in (0, 1))
    return builder.udiv(builder.mul(count.integer(), builder.add(part, I64(further))), parts)


define(language.share_start, lambda team, count: types.int64)(partial(_share_bound, 0))
define(language.share_stop, lambda team, count: types.int64)(partial(_share_bound, 1))


@define(language.share, lambda team, count: types.range_state64_type)
def _share(team: Argument, count: Argument) -> Any:
    span = cgutils.create_struct_proxy(types.range_state64_type)(team.context, team.builder)
    span.start, span.stop = _share_bound(0, team, count), _share_bound(1, team, count)
    span.step = I64(1)
    return span._getvalue()


@define(
    language.span,
    lambda start, size, width: LanesKind(getattr(size, "literal_value", None), width.literal_value),
)
def _span(start: Argument, size: Argument, width: Argument) -> Any:
    return start.builder.sub(size.integer(), start.integer())


def _offset(offset: Argument) -> Any:
    """An i64, or a Vector where each lane has its own."""
    if not isinstance(offset.kind, VectorKind):
        return offset.integer()
    wide = offset.vector().cast("int64")
    return wide.lane(0) if wide.width == 1 else wide


define(language.as_index, lambda value: types.int64)(_offset)


@define(
    language.load,
    lambda buffer, offset, lanes=None, stride=None, inside=None: VectorKind(
        buffer.element, _widest(lanes)
    ),
)
def _load(
    buffer: Argument, offset: Argument, lanes: Argument, stride: Argument, inside: Argument
) -> Vector:
    mask = inside.vector() if inside.given else None
    return memory.load(buffer.buffer(), _offset(offset), lanes.lanes(), stride.size(1), mask)


@define(language.store, lambda buffer, offset, value, lanes=None, stride=None: types.none)
def _store(
    buffer: Argument, offset: Argument, value: Argument, lanes: Argument, stride: Argument
) -> None:
    target, span = buffer.buffer(), lanes.lanes()
    vector = value.vector(target.dtype, span.width)
    memory.store(target, _offset(offset), vector, span, stride.size(1))


@define(language.prefetch, lambda buffer, offset, rows, stride, lanes: types.none)
def _prefetch(
    buffer: Argument, offset: Argument, rows: Argument, stride: Argument, lanes: Argument
) -> None:
    source, line = buffer.buffer(), ALIGNMENT * 8 // bits_of(buffer.kind.element)
    for row in range(rows.literal()):
        for lane in range(0, lanes.kind.width, line):
            source.prefetch(advance(source.builder, offset.integer(), (row, stride.size()), lane))


@define(language.scratch, lambda dtype, count: BufferKind(dtype.element))
def _scratch(dtype: Argument, count: Argument) -> Any:
    return from_buffer(
        Buffer.on_stack(dtype.builder, dtype.kind.element, count.literal(), is_checked())
    )


@define(language.allocate, lambda dtype, count: BufferKind(dtype.element))
def _allocate(dtype: Argument, count: Argument) -> Any:
    return from_buffer(
        Buffer.on_heap(dtype.builder, dtype.kind.element, count.integer(), is_checked())
    )


@define(language.bitcast, lambda buffer, dtype: BufferKind(dtype.element))
def _bitcast(buffer: Argument, dtype: Argument) -> Any:
    return from_buffer(buffer.buffer().bitcast(dtype.kind.element))


@define(language.release, lambda buffer: types.none)
def _release(buffer: Argument) -> None:
    buffer.buffer().release()


@define(language.clear, lambda buffer, count: types.none)
def _clear(buffer: Argument, count: Argument) -> None:
    buffer.buffer().clear(count.literal())


@define(language.pack, lambda panel, at, source, offset, step, stride, lanes, depth: types.none)
def _pack(*arguments: Argument) -> None:
    panel, at, source, offset, step, stride, lanes, depth = arguments
    operand = tiles.Operand(source.buffer(), offset.integer(), step.size(), stride.size())
    tiles.pack(panel.buffer(), at.integer(), operand, depth.size(), lanes.lanes())


@define(
    language.tile,
    lambda dtype, rows, lanes: TileKind(dtype.element, rows.literal_value, lanes.width),
)
def _tile(dtype: Argument, rows: Argument, lanes: Argument) -> Any:
    return TileKind(dtype.kind.element, rows.literal(), lanes.kind.width).llvm_type(None)


def _registers(sums: Argument) -> list[Vector]:
    values = (sums.builder.extract_value(sums.value, n) for n in range(sums.value.type.count))
    return [Vector(sums.builder, sums.kind.element, value) for value in values]


@define(
    language.multiply,
    lambda sums, a, a_at, a_step, stride, b, b_at, b_step, lanes, depth, rows=None, dot=None: sums,
)
def _multiply(*arguments: Argument) -> Any:
    sums, left, left_at, left_step, stride, right, right_at, right_step, *counts = arguments
    lanes, depth, rows, dot = counts
    fma = dots.DOTS[dot.kind.typing_key.name] if dot.given else Vector.fma
    a = tiles.Operand(left.buffer(), left_at.integer(), left_step.size(), stride.size())
    b = tiles.Operand(right.buffer(), right_at.integer(), right_step.size())
    height = sums.kind.rows, rows.size(sums.kind.rows)
    totals = tiles.multiply(_registers(sums), *height, depth.size(), a, b, lanes.lanes(), fma)
    result = sums.value
    for number, total in enumerate(totals):
        result = sums.builder.insert_value(result, total, number)
    return result


def _unload(adds: bool, sums: Argument, buffer: Argument, offset: Argument, step: Argument) -> None:
    target = tiles.Operand(buffer.buffer(), offset.integer(), step.size())
    tiles.unload(_registers(sums), sums.kind.rows, target, adds)


for _intrinsic, _adds in ((language.unload, False), (language.unload_adding, True)):
    define(_intrinsic, lambda sums, buffer, offset, step: types.none)(partial(_unload, _adds))


@define(language.spill, lambda sums: BufferKind(sums.element))
def _spill(sums: Argument) -> Any:
    kind = sums.kind
    buffer = Buffer.on_stack(sums.builder, kind.element, kind.rows * kind.width, is_checked())
    for number, register in enumerate(_registers(sums)):
        buffer.store(I64(number * register.width), register)
    return from_buffer(buffer)
