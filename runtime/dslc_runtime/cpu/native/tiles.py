"""The inside of a matrix product: packing a panel, and multiplying into a tile of registers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from dslc_runtime.cpu.host import host
from dslc_runtime.cpu.native import halves
from dslc_runtime.cpu.native.memory import (
    Buffer,
    Lanes,
    Number,
    advance,
    as_i64,
    branch,
    is_one,
    lane_distances,
)
from dslc_runtime.cpu.native.vector import I64, Vector, bits_of

UNROLL = 4
SHUFFLE_BYTES = 16  # shuffles that stay inside groups of this size are the fast ones


@dataclass(frozen=True)
class Operand:
    """Element (k, i) is at `offset + k * step + i * stride`."""

    buffer: Buffer
    offset: Any
    step: Number
    stride: Number = 1

    def at(self, k: Any) -> Any:
        return advance(self.buffer.builder, self.offset, (k, self.step))


def register_lanes(dtype: str, width: int) -> int:
    """The lanes in each of the registers that a row of a tile is cut into."""
    native = host().vector_bytes * 8 // bits_of(dtype)
    return native if width % native == 0 else width


def _loop(
    builder: Any,
    bounds: tuple[Number, Number, int],
    carried: Sequence[Any],
    body: Callable[..., Sequence[Any]],
) -> Sequence[Any]:
    """`for k in range(*bounds): carried = body(k, carried)`. The step divides the distance."""
    start, stop, step = bounds
    if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
        return body(I64(start), carried) if stop > start else carried

    def run() -> Sequence[Any]:
        entry, loop = builder.block, builder.append_basic_block("depth")
        builder.branch(loop)
        builder.position_at_end(loop)
        initial = as_i64(start), *carried
        k, *inside = phis = [builder.phi(value.type) for value in initial]
        following = body(k, inside)
        next_k = builder.add(k, I64(step))
        for phi, first, later in zip(phis, initial, (next_k, *following), strict=True):
            phi.add_incoming(first, entry)
            phi.add_incoming(later, builder.block)
        done = builder.append_basic_block("depth.done")
        builder.cbranch(builder.icmp_signed("<", next_k, as_i64(stop)), loop, done)
        builder.position_at_end(done)
        return following

    if isinstance(stop, int):
        return run()
    return branch(builder, builder.icmp_signed("<", as_i64(start), stop), run, lambda: carried)


def _round_down(builder: Any, number: Number, power_of_two: int) -> Number:
    mask = -power_of_two
    return number & mask if isinstance(number, int) else builder.and_(number, I64(mask))


def _pieces(builder: Any, count: Number, width: int, piece: int) -> list[tuple[int, Number]]:
    """Where each register of a row starts, and how many of its lanes are in use."""
    if isinstance(count, int):
        return [(start, min(piece, count - start)) for start in range(0, count, piece)]
    return [(start, advance(builder, count, -start)) for start in range(0, width, piece)]


def multiply(
    sums: list[Vector],
    rows: int,
    rows_in_use: Number,
    depth: Number,
    left: Operand,
    right: Operand,
    lanes: Lanes,
    fma: Callable[[Vector, Vector, Vector], Vector],
) -> Sequence[Any]:
    """`sums` has the registers of each row in turn. A row that is not in use repeats the first."""
    builder, dtype, piece = sums[0].builder, sums[0].dtype, sums[0].width
    per_row, first = len(sums) // rows, [total.value for total in sums]

    def emit(count: Number, height: Number) -> Sequence[Any]:
        pieces = _pieces(builder, count, lanes.width, piece)
        distances = lane_distances(builder, left.stride, height, rows)

        def steps(k: Any, values: Sequence[Any], number: int = 1) -> list[Any]:
            totals = [Vector(builder, dtype, value) for value in values]
            left_at, right_at = left.at(k), right.at(k)
            for ahead in range(number):
                columns = [
                    halves.cast(
                        right.buffer.load(
                            advance(builder, right_at, (ahead, right.step), start), piece, in_use
                        ),
                        dtype,
                    )
                    for start, in_use in pieces
                ]
                for row, distance in enumerate(distances):
                    at = advance(builder, left_at, (ahead, left.step), distance)
                    factor = halves.cast(left.buffer.load(at, 1), dtype).spread(piece)
                    for n, column in enumerate(columns, start=row * per_row):
                        totals[n] = fma(factor, column, totals[n])
            return [total.value for total in totals]

        if not (isinstance(count, int) and isinstance(height, int)):  # rare, so it is kept short
            return _loop(builder, (0, depth, 1), first, steps)
        if isinstance(depth, int):
            unroll = next(n for n in range(UNROLL, 0, -1) if depth % n == 0)
            return _loop(builder, (0, depth, unroll), first, partial(steps, number=unroll))
        even = _round_down(builder, depth, UNROLL)
        totals = _loop(builder, (0, even, UNROLL), first, partial(steps, number=UNROLL))
        rest = builder.select(builder.icmp_signed("<", depth, I64(0)), I64(0), even)
        return _loop(builder, (rest, depth, 1), totals, steps)

    def with_rows(count: Number) -> Sequence[Any]:
        if isinstance(rows_in_use, int) or not isinstance(count, int):
            return emit(count, rows_in_use)
        is_whole = builder.icmp_signed(">=", rows_in_use, I64(rows))
        return branch(
            builder, is_whole, lambda: emit(count, rows), lambda: emit(count, rows_in_use)
        )

    return lanes.either(with_rows)


def unload(sums: list[Vector], rows: int, target: Operand, adds: bool) -> None:
    for number, total in enumerate(sums):
        row, piece = divmod(number, len(sums) // rows)
        at = advance(total.builder, target.at(row), piece * total.width)
        target.buffer.store(at, target.buffer.load(at, total.width) + total if adds else total)


def pack(panel: Buffer, at: Any, source: Operand, depth: Number, lanes: Lanes) -> None:
    builder, width = panel.builder, lanes.width
    target = Operand(panel, at, width)
    group = SHUFFLE_BYTES * 8 // bits_of(panel.dtype)
    piece = register_lanes(panel.dtype, width)
    contiguous = is_one(source.stride)
    transposes = is_one(source.step) and not contiguous and piece % group == 0
    in_blocks = _round_down(builder, depth, group) if transposes else 0

    def emit(count: Number) -> Sequence[Any]:
        distances = [] if contiguous else lane_distances(builder, source.stride, count, width)

        def block(k: Any, _: Sequence[Any]) -> Sequence[Any]:
            for start in range(0, len(distances), piece):
                rows = _transposed(source, k, distances[start : start + piece], piece, panel.dtype)
                for ahead, row in enumerate(rows):
                    panel.store(advance(builder, target.at(k), ahead * width + start), row)
            return []

        def single(k: Any, _: Sequence[Any]) -> Sequence[Any]:
            first = source.at(k)
            if contiguous:
                row = source.buffer.load(first, width, count)
            else:
                row = source.buffer.gather([advance(builder, first, x) for x in distances], width)
            panel.store(target.at(k), halves.cast(row, panel.dtype))
            return []

        _loop(builder, (0, in_blocks, group), [], block)
        return _loop(builder, (in_blocks, depth, 1), [], single)

    lanes.either(emit)


def _transposed(
    source: Operand, k: Any, distances: Sequence[Number], width: int, dtype: str
) -> list[Vector]:
    """Vectors for a few steps from `k`, from a source that is contiguous along k.

    Lanes that have no distance from the first are 0.
    """
    builder, first = source.buffer.builder, source.at(k)
    group, lanes = SHUFFLE_BYTES * 8 // bits_of(dtype), range(width)

    def short_row(lane: int) -> Vector:
        if lane >= len(distances):
            return Vector.of(builder, dtype, [0] * group)
        return halves.cast(
            source.buffer.load(advance(builder, first, distances[lane]), group), dtype
        )

    # Each group of lanes then holds a square, which rounds of interleaving transpose.
    vectors = [_concatenate([short_row(lane) for lane in lanes[n::group]]) for n in range(group)]
    half = group // 2
    low = [n // group * group + n % group // 2 + n % 2 * width for n in range(width)]
    high = [lane + half for lane in low]
    for _ in range(group.bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [a.shuffle(mask, b) for a, b in pairs for mask in (low, high)]
    return vectors


def _concatenate(parts: list[Vector]) -> Vector:
    whole, *rest = parts
    for part in rest:
        whole = whole.shuffle(range(whole.width + part.width), part.widen(whole.width))
    return whole
