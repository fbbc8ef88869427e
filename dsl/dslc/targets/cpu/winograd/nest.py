"""The loops of a Winograd kernel.

Each thread transforms a block of the image and a block of the taps into its own scratch, multiplies
them at each point, and transforms the sums back. A convolution holds its block of weights
while blocks of tiles pass or, with many channels, its block of tiles while slices of the weights
pass. A weight's gradient holds its sums while blocks of tiles pass.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from dslc.ir.affine import Affine
from dslc.ir.types import BOOL, FLOAT32, INT32
from dslc.kernels.kernel import Address
from dslc.kernels.product import Product
from dslc.kernels.sizing import estimated
from dslc.sizes import Size, ceil_div, divide_exactly, estimate
from dslc.targets.cpu import loops as ir
from dslc.targets.cpu.indices import Arithmetic, Counter, Expression, Index
from dslc.targets.cpu.machine import Machine
from dslc.targets.cpu.sharing import Work, unravel
from dslc.targets.cpu.winograd import epilogues, transforms
from dslc.targets.cpu.winograd.blocking import Blocking
from dslc.targets.cpu.winograd.workspace import Workspace
from dslc.targets.cpu.writer import Writer

AHEAD = 4  # channels


def write_winograd(writer: Writer, product: Product, blocking: Blocking, machine: Machine) -> Work:
    work, found = Workspace(writer, product, blocking, machine), blocking.correlation
    row_blocks = (
        ceil_div(work.channels, blocking.channels)
        if found.is_gradient
        else ceil_div(math.prod(work.tile_counts), blocking.tiles)
    )
    counts: dict[int | str, Size] = {loop: work.kernel.sizes[loop] for loop in found.batch}
    of_taps: dict[int | str, Size] = {loop: work.kernel.sizes[loop] for loop in found.filters}
    of_taps["columns"] = ceil_div(work.columns, blocking.columns)
    # Neighbouring tasks share the block that is held.
    of_image: dict[int | str, Size] = {"rows": row_blocks}
    held, passing = (of_image, of_taps) if work.slices > 1 else (of_taps, of_image)
    counts |= held | passing
    tasks = math.prod(counts.values())
    if not found.is_gradient:
        writer.line(ir.SetCounter(Counter("held"), -1))
    loops = [*found.batch, *found.filters]
    with writer.tasks("task", tasks, *loops) as task:
        at = dict(zip(counts, unravel(task, [*counts.values()]), strict=True))
        work.enter(loops, [at[loop] for loop in loops])
        work.first_column = writer.set_counter("first_column", at["columns"] * blocking.columns)
        if found.is_gradient:
            work.first_channel = writer.set_counter("first_channel", at["rows"] * blocking.channels)
            _sum_over_tiles(work)
            epilogues.write_gradient(work)
        else:
            first = writer.set_counter("first_tile", at["rows"] * blocking.tiles)
            work.enter_tiles(first, math.prod(work.tile_counts))
            _sum_over_channels(work, task // math.prod(passing.values()))
            epilogues.write_tiles(work)
    typical = estimated(work.kernel)
    epilogue = typical.cost - 2 * math.prod(typical.sizes)
    return Work(tasks, blocking.cycles + epilogue / work.vector)


def _sum_over_channels(work: Workspace, held: Index) -> None:
    if work.slices == 1:
        with _unless_held(work, held):
            _transform_taps(work)
        _transform_image(work)
        _multiply(work, first=0)
        return
    with _unless_held(work, held), work.each_slice() as start:
        _transform_image(work, start)
    with work.each_slice() as start:
        _transform_taps(work)
        _multiply(work, work.first_channel, start)


@contextmanager
def _unless_held(work: Workspace, block: Index) -> Iterator[None]:
    with work.writer.scope() as body:
        work.writer.line(ir.SetCounter(Counter("held"), block))
        yield
    work.writer.line(ir.If(Arithmetic("!=", Counter("held"), block), body))


def _sum_over_tiles(work: Workspace) -> None:
    writer, step, ragged = work.writer, work.blocking.tiles, work.product.ragged
    images, *others = work.tile_counts
    count = Arithmetic("min", images, writer.position(ragged.limit)) if ragged else images
    tiles = count * math.prod(others)
    with writer.loop("first_tile", tiles, step=step) as first:
        work.enter_tiles(first, tiles)
        _transform_image(work)
        _transform_taps(work)
        _multiply(work, first)


def _transform_image(work: Workspace, start: Index = 0) -> None:
    found = work.found
    transform = partial(transforms.interpolate_transposed, side=work.side, name=work.name)
    with work.each_tile() as member, work.each_channel(work.channel_lanes) as channel:
        work.enter(work.shorts, [0, 0])
        reach = [work.kernel.sizes[loop] - 1 for loop in work.shorts]
        read = _reader(work, found.image, work.longs, found.channel, work.channel_lanes, reach)
        write = partial(work.at_point, work.squares, start + member * work.tile_stride + channel)
        work.transform([work.side] * 2, read, [transform] * 2, write)


def _transform_taps(work: Workspace) -> None:
    found = work.found
    transform = partial(transforms.evaluate, side=work.side, name=work.name)
    with ExitStack() as stack:
        if found.is_gradient:
            loops, shape = work.longs, list(work.blocking.steps)
            depth, column = map(stack.enter_context, [work.each_tile(), work.each_column()])
        else:
            loops, shape = work.shorts, [work.kernel.sizes[loop] for loop in work.shorts]
            work.enter(loops, [0, 0])
            step = found.taps.offset.map_sizes(estimate).coefficient
            nests = {found.channel: work.each_channel(), found.column: work.each_column()}
            in_order = sorted(nests, key=lambda loop: -abs(step(loop)))
            entered = {loop: stack.enter_context(nests[loop]) for loop in in_order}
            depth, column = entered[found.channel], entered[found.column]
            _prefetch_taps(work)
        read = _reader(work, found.taps, loops, found.column, work.column_lanes)
        write = partial(work.at_point, work.panels, work.in_panels(work.depth, depth, column))
        work.transform(shape, read, [transform] * 2, write)


def _prefetch_taps(work: Workspace) -> None:
    """A channel's weights may lie too far from the last one's for the processor to guess."""
    writer, found = work.writer, work.found
    step = found.taps.offset.coefficient
    if abs(estimate(step(found.channel))) <= abs(estimate(step(found.column))):
        return
    low, high = Affine.dot(map(Affine.along, work.shorts), map(step, work.shorts)).bounds(
        work.kernel.sizes
    )
    ahead = writer.position(found.taps.offset + AHEAD * step(found.channel) + low)
    taps = work.kernel.extent(work.shorts)
    stride = work.vector if step(found.column) != 1 else (high - low) // (taps - 1)
    writer.line(
        ir.Prefetch(ir.Access(writer.buffers[found.taps.buffer], ahead, work.whole), taps, stride)
    )


def _reader(
    work: Workspace,
    address: Address,
    loops: Sequence[int],
    along: int,
    lanes: ir.Lanes,
    reach: Sequence[int] = (0, 0),
) -> Callable[[Index, Index], ir.Value]:
    """Reads from the corner where the two `loops` are. Beyond their `reach` it finds 0."""
    writer, step = work.writer, address.offset.coefficient
    corner = writer.set_counter("first", writer.position(address.offset))
    tiles = dict(zip(work.longs, work.blocking.steps, strict=True))

    def read(*position: Index) -> ir.Value:
        offset: Index = corner
        inside = None
        for loop, distance, more in zip(loops, position, reach, strict=True):
            size, offset = work.kernel.sizes[loop], offset + distance * step(loop)
            is_safe = not isinstance(distance, Expression) and distance <= more
            if loop in tiles and divide_exactly(size, tiles[loop]) is None and not is_safe:
                test = _less(writer.counters[loop] + distance, size + more)
                inside = ir.Call("logical_and", (inside, test), BOOL) if inside else test
        access = ir.Access(writer.buffers[address.buffer], offset, lanes, step(along))
        value = ir.Read(access, inside)
        return value if value.dtype == FLOAT32 else ir.Call("cast", (value,), FLOAT32)

    return read


def _multiply(work: Workspace, first: Index, start: Index = 0) -> None:
    """Adds to the totals, unless the depth's `first` is 0.

    A strip that sticks out multiplies whatever the scratch holds, and is not read.
    """
    writer, blocking, scratch = work.writer, work.blocking, work.scratch
    height, depth, steps = work.tile_count, work.channel_count(), (1, work.tile_stride)
    if work.found.is_gradient:
        height, depth, steps = depth, height, steps[::-1]
    with (
        writer.loop("point", work.side**2) as point,
        writer.loop("left", work.column_count(), step=blocking.width) as left,
        writer.loop("top", height, step=blocking.rows) as top,
    ):
        squares = ir.Operand(scratch, work.squares.at(point, start + top * steps[1]), *steps)
        panels = ir.Operand(scratch, work.panels.at(point, left * work.depth), blocking.width)
        place = work.totals.at(point, left * work.height + top * blocking.width)
        totals = ir.Operand(scratch, writer.set_counter("place", place), blocking.width)
        writer.line(tile := ir.Tile(FLOAT32, blocking.rows, work.panel_lanes))
        writer.line(ir.Multiply(tile, squares, panels, depth, blocking.rows))
        if first == 0:
            writer.line(ir.Unload(tile, totals, adds=False))
            return
        for test, adds in (("==", False), ("!=", True)):
            writer.line(ir.If(Arithmetic(test, first, 0), [ir.Unload(tile, totals, adds)]))


def _less(a: Index, b: Index) -> ir.Value:
    return ir.Call("less", (ir.FromIndex(a, INT32), ir.FromIndex(b, INT32)), BOOL)
