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
from dslc.targets.cpu.winograd.workspace import Workspace, up_to


def write_tiles(work: Workspace) -> None:
    writer, shape = work.writer, work.blocking.steps
    results = writer.allocate("results", FLOAT32, math.prod(shape) * work.vector)
    with work.each_tile() as member:
        corner = [writer.counters[loop] for loop in work.longs]
        with work.each_column() as column:
            _transform_back(work, member, column, shape, results, 0)
            _store_tile(work, results, work.longs, corner, shape)


def write_gradient(work: Workspace) -> None:
    writer, found, kernel = work.writer, work.found, work.kernel
    shape = [kernel.sizes[loop] for loop in work.shorts]
    taps = math.prod(shape)
    if not _has_filters_whole(work):
        results = writer.allocate("results", FLOAT32, taps * work.vector)
        with work.each_channel() as channel, work.each_column() as column:
            _transform_back(work, channel, column, shape, results, 0)
            _store_tile(work, results, work.shorts, [0, 0], shape)
        return

    # The last loop runs on past its end, through all the taps of the block's channels.
    results = writer.allocate("results", FLOAT32, work.blocking.channels * taps * work.vector)
    with work.each_column() as column:
        with work.each_channel() as channel:
            _transform_back(work, channel, column, shape, results, channel * taps)
        first = writer.counters[found.column]
        with writer.loop("line", up_to(work.vector, first, work.columns), found.column) as lane:
            loops = [found.column, found.channel, *work.shorts]
            work.enter(loops, [first + lane, 0, 0, work.first_channel * taps])
            count = work.channel_count() * taps
            size = work.channels * taps
            with _result_vectors(work, loops[-1], count, size, *loops) as at:
                start = at * work.vector + lane
                _store(work, ir.Access(results, start, writer.lanes, work.vector))


def _has_filters_whole(work: Workspace) -> bool:
    """Whether the epilogue's tensors lie as weights do, with each filter in one run."""
    kernel, found, (down, across) = work.kernel, work.found, work.shorts
    indices = [x.offset for x in kernel.addresses if x not in (found.image, found.taps)]
    indices += [value.index for value in kernel.values if isinstance(value, Position)]
    return kernel.stores[0].address.offset.coefficient(across) == 1 and all(
        index.coefficient(down) == index.coefficient(across) * kernel.sizes[across]
        and index.coefficient(found.channel) == index.coefficient(down) * kernel.sizes[down]
        for index in indices
    )


def _transform_back(
    work: Workspace,
    row: Index,
    column: Index,
    shape: Sequence[int],
    results: ir.Buffer,
    first: Index,
) -> None:
    """Leaves a tile of vectors in `results`, from vector number `first`."""
    total = partial(work.at_point, work.totals, work.in_panels(work.height, row, column))
    along = [partial(transforms.evaluate_transposed, count=n, name=work.name) for n in shape]

    def result(down: Index, across: Index) -> ir.Access:
        return ir.Access(results, (first + down * shape[1] + across) * work.vector, work.whole)

    work.transform([work.side] * 2, lambda *at: ir.Read(total(*at)), along, result)


def _store_tile(
    work: Workspace,
    results: ir.Buffer,
    loops: Sequence[int],
    corner: Sequence[Index],
    shape: Sequence[int],
) -> None:
    writer, column = work.writer, work.found.column
    counts = map(up_to, shape, corner, (work.kernel.sizes[loop] for loop in loops))
    known = set(work.kernel.outer) - set(loops)
    lanes = up_to(work.vector, writer.counters[column], work.columns)
    with (
        _result_vectors(work, column, lanes, work.columns, *known) as lane,
        writer.loop("line", next(counts), loops[0]) as down,
        writer.loop("place", next(counts), loops[1]) as across,
    ):
        for loop, first, distance in zip(loops, corner, (down, across), strict=True):
            writer.counters[loop] = first + distance
        start = (down * shape[1] + across) * work.vector + lane
        _store(work, ir.Access(results, start, writer.lanes))


@contextmanager
def _result_vectors(
    work: Workspace, loop: int, count: Index, size: Size, *known: int
) -> Iterator[Index]:
    """`count` elements from where `loop` is, in vectors that suit the epilogue's values."""
    writer, start = work.writer, work.writer.counters[loop]
    width = min(work.vector, register_lanes(work.kernel, loop, work.machine))
    writer.vector_loop, writer.lanes = loop, writer.lanes_along(size, width, "result_lanes")
    with writer.loop("left", count, *known, step=width) as lane:
        writer.counters[loop] = start + lane
        writer.span(writer.lanes, writer.counters[loop], size)
        yield lane


def _store(work: Workspace, result: ir.Access) -> None:
    work.writer.define(work.product.value, ir.Read(result))
    work.writer.stores(work.kernel.stores)
