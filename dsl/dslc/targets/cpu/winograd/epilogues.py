"""Transforms a block's sums back, and runs the kernel's epilogue on the results."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from dslc.ir.types import FLOAT32
from dslc.kernels.kernel import Position
from dslc.sizes import Size
from dslc.targets.cpu import loops as ir
from dslc.targets.cpu.indices import Index
from dslc.targets.cpu.vectorising import register_lanes
from dslc.targets.cpu.winograd import transforms
from dslc.targets.cpu.winograd.blocks import Blocks, up_to


def write_tiles(blocks: Blocks) -> None:
    writer, shape = blocks.writer, blocks.blocking.steps
    results = writer.allocate("results", FLOAT32, math.prod(shape) * blocks.vector)
    with blocks.each_tile() as member:
        corner = [writer.counters[loop] for loop in blocks.longs]
        with blocks.each_column() as column:
            _transform_back(blocks, member, column, shape, results, 0)
            _store_tile(blocks, results, blocks.longs, corner, shape)


def write_gradient(blocks: Blocks) -> None:
    writer, found, kernel = blocks.writer, blocks.found, blocks.kernel
    shape = [kernel.sizes[loop] for loop in blocks.shorts]
    taps = math.prod(shape)
    if not _has_filters_whole(blocks):
        results = writer.allocate("results", FLOAT32, taps * blocks.vector)
        with blocks.each_channel() as channel, blocks.each_column() as column:
            _transform_back(blocks, channel, column, shape, results, 0)
            _store_tile(blocks, results, blocks.shorts, [0, 0], shape)
        return

    # The last loop runs on past its end, through all the taps of the block's channels.
    results = writer.allocate("results", FLOAT32, blocks.blocking.channels * taps * blocks.vector)
    with blocks.each_column() as column:
        with blocks.each_channel() as channel:
            _transform_back(blocks, channel, column, shape, results, channel * taps)
        first = writer.counters[found.column]
        with writer.loop("line", up_to(blocks.vector, first, blocks.columns), found.column) as lane:
            loops = [found.column, found.channel, *blocks.shorts]
            blocks.enter(loops, [first + lane, 0, 0, blocks.first_channel * taps])
            count = blocks.channel_count() * taps
            size = blocks.channels * taps
            with _result_vectors(blocks, loops[-1], count, size, *loops) as at:
                start = at * blocks.vector + lane
                _store(blocks, ir.Access(results, start, writer.lanes, blocks.vector))


def _has_filters_whole(blocks: Blocks) -> bool:
    """Whether the epilogue's tensors lie as weights do, with each filter in one run."""
    kernel, found, (down, across) = blocks.kernel, blocks.found, blocks.shorts
    indices = [x.offset for x in kernel.addresses if x not in (found.image, found.taps)]
    indices += [value.index for value in kernel.values if isinstance(value, Position)]
    return kernel.stores[0].address.offset.coefficient(across) == 1 and all(
        index.coefficient(down) == index.coefficient(across) * kernel.sizes[across]
        and index.coefficient(found.channel) == index.coefficient(down) * kernel.sizes[down]
        for index in indices
    )


def _transform_back(
    blocks: Blocks,
    row: Index,
    column: Index,
    shape: Sequence[int],
    results: ir.Buffer,
    first: Index,
) -> None:
    """Leaves a tile of vectors in `results`, from vector number `first`."""
    total = partial(blocks.at_point, blocks.totals, blocks.in_panels(blocks.height, row, column))
    along = [partial(transforms.evaluate_transposed, count=n, name=blocks.name) for n in shape]

    def result(down: Index, across: Index) -> ir.Access:
        return ir.Access(results, (first + down * shape[1] + across) * blocks.vector, blocks.whole)

    blocks.transform([blocks.side] * 2, lambda *at: ir.Read(total(*at)), along, result)


def _store_tile(
    blocks: Blocks,
    results: ir.Buffer,
    loops: Sequence[int],
    corner: Sequence[Index],
    shape: Sequence[int],
) -> None:
    writer, column = blocks.writer, blocks.found.column
    counts = map(up_to, shape, corner, (blocks.kernel.sizes[loop] for loop in loops))
    known = set(blocks.kernel.outer) - set(loops)
    lanes = up_to(blocks.vector, writer.counters[column], blocks.columns)
    with (
        _result_vectors(blocks, column, lanes, blocks.columns, *known) as lane,
        writer.loop("line", next(counts), loops[0]) as down,
        writer.loop("place", next(counts), loops[1]) as across,
    ):
        for loop, first, distance in zip(loops, corner, (down, across), strict=True):
            writer.counters[loop] = first + distance
        start = (down * shape[1] + across) * blocks.vector + lane
        _store(blocks, ir.Access(results, start, writer.lanes))


@contextmanager
def _result_vectors(
    blocks: Blocks, loop: int, count: Index, size: Size, *known: int
) -> Iterator[Index]:
    """`count` elements from where `loop` is, in vectors that suit the epilogue's values."""
    writer, start = blocks.writer, blocks.writer.counters[loop]
    width = min(blocks.vector, register_lanes(blocks.kernel, loop, blocks.machine))
    writer.vector_loop, writer.lanes = loop, writer.lanes_along(size, width, "result_lanes")
    with writer.loop("left", count, *known, step=width) as lane:
        writer.counters[loop] = start + lane
        writer.span(writer.lanes, writer.counters[loop], size)
        yield lane


def _store(blocks: Blocks, result: ir.Access) -> None:
    blocks.writer.define(blocks.product.value, ir.Read(result))
    blocks.writer.stores(blocks.kernel.stores)
