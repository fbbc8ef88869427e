"""The inside of a matrix product: packing a panel, and multiplying into a tile of registers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dslc_runtime.cpu.host import host
from dslc_runtime.cpu.native.memory import Buffer, Lanes, advance
from dslc_runtime.cpu.native.vector import I64, Vector, bits_of

UNROLL = 4
SHUFFLE_BYTES = 16  # shuffles that stay inside groups of this size are the fast ones


@dataclass(frozen=True)
class Operand:
    """Element (k, i) is at `offset + k * step + i * stride`."""

    buffer: Buffer
    offset: Any
    step: int
    stride: int = 1

    def at(self, k: Any) -> Any:
        builder = self.buffer.builder
        return builder.add(self.offset, builder.mul(k, I64(self.step)))


def register_lanes(dtype: str, width: int) -> int:
    """The lanes in each of the registers that a row of a tile is cut into."""
    native = host().vector_bytes * 8 // bits_of(dtype)
    return native if width % native == 0 else width


def _loop(
    builder: Any, stop: int, step: int, carried: Sequence[Any], body: Callable[..., Sequence[Any]]
) -> Sequence[Any]:
    """`for k in range(0, stop, step): carried = body(k, carried)`, where `step` divides `stop`."""
    if stop <= step:
        return body(I64(0), carried) if stop else carried
    entry, loop = builder.block, builder.append_basic_block("depth")
    builder.branch(loop)
    builder.position_at_end(loop)
    k, *inside = phis = [builder.phi(value.type) for value in (I64(0), *carried)]
    following = body(k, inside)
    next_k = builder.add(k, I64(step))
    for phi, first, later in zip(phis, (I64(0), *carried), (next_k, *following), strict=True):
        phi.add_incoming(first, entry)
        phi.add_incoming(later, builder.block)
    done = builder.append_basic_block("depth.done")
    builder.cbranch(builder.icmp_signed("<", next_k, I64(stop)), loop, done)
    builder.position_at_end(done)
    return following


def multiply(
    sums: list[Vector], rows: int, depth: int, left: Operand, right: Operand, lanes: Lanes
) -> Sequence[Any]:
    """`sums` has the registers of each row in turn."""
    builder, dtype, piece = sums[0].builder, sums[0].dtype, sums[0].width
    pieces = len(sums) // rows

    def emit(count: int) -> Sequence[Any]:
        def steps(k: Any, values: Sequence[Any], number: int) -> list[Any]:
            totals = [Vector(builder, dtype, value) for value in values]
            left_at, right_at = left.at(k), right.at(k)
            for ahead in range(number):
                columns = [
                    right.buffer.load(
                        advance(builder, right_at, ahead * right.step + start),
                        piece,
                        min(piece, count - start),
                    ).cast(dtype)
                    for start in range(0, count, piece)
                ]
                for row in range(rows):
                    at = advance(builder, left_at, ahead * left.step + row * left.stride)
                    factor = left.buffer.load(at, 1).cast(dtype).spread(piece)
                    for n, column in enumerate(columns, start=row * pieces):
                        totals[n] = factor.fma(column, totals[n])
            return [total.value for total in totals]

        unroll = next(n for n in range(UNROLL, 0, -1) if depth % n == 0)
        first = [total.value for total in sums]
        return _loop(builder, depth, unroll, first, lambda k, values: steps(k, values, unroll))

    return lanes.either(emit)


def pack(panel: Buffer, at: Any, source: Operand, depth: int, lanes: Lanes) -> None:
    builder, width = panel.builder, lanes.width
    target = Operand(panel, at, width)
    group = SHUFFLE_BYTES * 8 // bits_of(panel.dtype)
    piece = register_lanes(panel.dtype, width)
    transposes = source.step == 1 and source.stride != 1 and piece % group == 0
    in_blocks = depth - depth % group if transposes else 0

    def emit(count: int) -> Sequence[Any]:
        def block(k: Any, _: Sequence[Any]) -> Sequence[Any]:
            for start in range(0, count, piece):
                rows = _transposed(source, k, range(start, start + piece), count, panel.dtype)
                for ahead, row in enumerate(rows):
                    panel.store(advance(builder, target.at(k), ahead * width + start), row)
            return []

        def single(k: Any, _: Sequence[Any]) -> Sequence[Any]:
            k = advance(builder, k, in_blocks)
            first = source.at(k)
            if source.stride == 1:
                row = source.buffer.load(first, width, count)
            else:
                offsets = [advance(builder, first, lane * source.stride) for lane in range(count)]
                row = source.buffer.gather(offsets, width)
            panel.store(target.at(k), row.cast(panel.dtype))
            return []

        _loop(builder, in_blocks, group, [], block)
        return _loop(builder, depth - in_blocks, 1, [], single)

    lanes.either(emit)


def _transposed(source: Operand, k: Any, lanes: range, count: int, dtype: str) -> list[Vector]:
    """Vectors over `lanes` for a few steps from `k`, from a source that is contiguous along k."""
    builder, first = source.buffer.builder, source.at(k)
    group = SHUFFLE_BYTES * 8 // bits_of(dtype)

    def short_row(lane: int) -> Vector:
        if lane >= count:
            return Vector.of(builder, dtype, [0] * group)
        return source.buffer.load(advance(builder, first, lane * source.stride), group).cast(dtype)

    # Each group of lanes then holds a square, which rounds of interleaving transpose.
    vectors = [_concatenate([short_row(lane) for lane in lanes[n::group]]) for n in range(group)]
    width, half = len(lanes), group // 2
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
