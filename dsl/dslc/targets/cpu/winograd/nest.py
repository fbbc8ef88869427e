"""The loops of a Winograd kernel.

Each thread transforms a block of the image and a block of the taps into its own scratch, multiplies
them at each point, and transforms the sums back. A convolution holds each of the two blocks until
it needs another. A weight's gradient holds its sums while blocks of tiles pass.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from dslc.ir.types import BOOL, FLOAT32, INT32
from dslc.kernels.kernel import Address
from dslc.kernels.product import Product
from dslc.kernels.sizing import estimated
from dslc.sizes import ceil_div, divide_exactly, estimate
from dslc.targets.cpu import loops as ir
from dslc.targets.cpu.indices import Arithmetic, Counter, Expression, Index
from dslc.targets.cpu.machine import Machine
from dslc.targets.cpu.sharing import Work, unravel
from dslc.targets.cpu.winograd import epilogues, transforms
from dslc.targets.cpu.winograd.blocking import Blocking
from dslc.targets.cpu.winograd.blocks import Blocks
from dslc.targets.cpu.writer import Writer


def write_winograd(writer: Writer, product: Product, blocking: Blocking, machine: Machine) -> Work:
    blocks, found = Blocks(writer, product, blocking, machine), blocking.correlation
    tiles = math.prod(blocks.tile_counts)
    row_blocks = (
        ceil_div(blocks.channels, blocking.channels)
        if found.is_gradient
        else ceil_div(tiles, blocking.tiles)
    )
    counts = [blocks.kernel.sizes[loop] for loop in found.batch]
    counts += [ceil_div(blocks.columns, blocking.columns), row_blocks]
    for held in () if found.is_gradient else ("held_taps", "held_image"):
        writer.line(ir.SetCounter(Counter(held), -1))
    with writer.tasks("task", math.prod(counts), *found.batch) as task:
        *batch, column_block, row_block = unravel(task, counts)
        blocks.enter(found.batch, batch)
        blocks.first_column = writer.set_counter("first_column", column_block * blocking.columns)
        if found.is_gradient:
            first = row_block * blocking.channels
            blocks.first_channel = writer.set_counter("first_channel", first)
            _sum_over_tiles(blocks)
            epilogues.write_gradient(blocks)
        else:
            with _unless_held(blocks, "held_taps", task // row_blocks):
                _transform_taps(blocks)
            blocks.enter_tiles(writer.set_counter("first_tile", row_block * blocking.tiles), tiles)
            with _unless_held(blocks, "held_image", task - column_block * row_blocks):
                _transform_image(blocks)
            _multiply(blocks, accumulates=False)
            epilogues.write_tiles(blocks)
    typical = estimated(blocks.kernel)
    epilogue = typical.cost - 2 * math.prod(typical.sizes)
    return Work(math.prod(counts), blocking.cycles + epilogue / blocks.vector)


@contextmanager
def _unless_held(blocks: Blocks, held: str, block: Index) -> Iterator[None]:
    with blocks.writer.scope() as body:
        blocks.writer.line(ir.SetCounter(Counter(held), block))
        yield
    blocks.writer.line(ir.If(Arithmetic("!=", Counter(held), block), body))


def _sum_over_tiles(blocks: Blocks) -> None:
    writer, step, ragged = blocks.writer, blocks.blocking.tiles, blocks.product.ragged
    images, *others = blocks.tile_counts
    count = Arithmetic("min", images, writer.position(ragged.limit)) if ragged else images
    tiles = count * math.prod(others)
    with writer.loop("first_tile", tiles, step=step) as first:
        blocks.enter_tiles(first, tiles)
        _transform_image(blocks)
        _transform_taps(blocks)
        _multiply(blocks, accumulates=first != 0)


def _transform_image(blocks: Blocks) -> None:
    found = blocks.found
    transform = partial(transforms.interpolate_transposed, side=blocks.side, name=blocks.name)
    with blocks.each_tile() as member, blocks.each_channel(blocks.channel_lanes) as channel:
        blocks.enter(blocks.shorts, [0, 0])
        reach = [blocks.kernel.sizes[loop] - 1 for loop in blocks.shorts]
        read = _reader(
            blocks, found.image, blocks.longs, found.channel, blocks.channel_lanes, reach
        )
        write = partial(blocks.at_point, blocks.squares, member * blocks.tile_stride + channel)
        blocks.transform([blocks.side] * 2, read, [transform] * 2, write)


def _transform_taps(blocks: Blocks) -> None:
    found = blocks.found
    transform = partial(transforms.evaluate, side=blocks.side, name=blocks.name)
    with ExitStack() as stack:
        if found.is_gradient:
            loops, shape = blocks.longs, list(blocks.blocking.steps)
            depth, column = map(stack.enter_context, [blocks.each_tile(), blocks.each_column()])
        else:
            loops, shape = blocks.shorts, [blocks.kernel.sizes[loop] for loop in blocks.shorts]
            blocks.enter(loops, [0, 0])
            step = found.taps.offset.map_sizes(estimate).coefficient
            nests = {found.channel: blocks.each_channel(), found.column: blocks.each_column()}
            in_order = sorted(nests, key=lambda loop: -abs(step(loop)))
            entered = {loop: stack.enter_context(nests[loop]) for loop in in_order}
            depth, column = entered[found.channel], entered[found.column]
        read = _reader(blocks, found.taps, loops, found.column, blocks.column_lanes)
        write = partial(
            blocks.at_point, blocks.panels, blocks.in_panels(blocks.depth, depth, column)
        )
        blocks.transform(shape, read, [transform] * 2, write)


def _reader(
    blocks: Blocks,
    address: Address,
    loops: Sequence[int],
    along: int,
    lanes: ir.Lanes,
    reach: Sequence[int] = (0, 0),
) -> Callable[[Index, Index], ir.Value]:
    """Reads from the corner where the two `loops` are. Beyond their `reach` it finds 0."""
    writer, step = blocks.writer, address.offset.coefficient
    corner = writer.set_counter("first", writer.position(address.offset))
    tiles = dict(zip(blocks.longs, blocks.blocking.steps, strict=True))

    def read(*position: Index) -> ir.Value:
        offset: Index = corner
        inside = None
        for loop, distance, more in zip(loops, position, reach, strict=True):
            size, offset = blocks.kernel.sizes[loop], offset + distance * step(loop)
            is_safe = not isinstance(distance, Expression) and distance <= more
            if loop in tiles and divide_exactly(size, tiles[loop]) is None and not is_safe:
                test = _less(writer.counters[loop] + distance, size + more)
                inside = ir.Call("logical_and", (inside, test), BOOL) if inside else test
        access = ir.Access(writer.buffers[address.buffer], offset, lanes, step(along))
        return ir.Read(access, inside)

    return read


def _multiply(blocks: Blocks, accumulates: bool) -> None:
    """A strip that sticks out multiplies whatever the scratch holds, and is not read."""
    writer, blocking, scratch = blocks.writer, blocks.blocking, blocks.scratch
    depth: Index
    height, depth, steps = blocks.tile_count, blocks.channels, (1, blocks.tile_stride)
    if blocks.found.is_gradient:
        height = blocks.channel_count()
        depth, steps = blocks.tile_count, steps[::-1]
    with (
        writer.loop("point", blocks.side**2) as point,
        writer.loop("left", blocks.column_count(), step=blocking.width) as left,
        writer.loop("top", height, step=blocking.rows) as top,
    ):
        squares = ir.Operand(scratch, blocks.squares.at(point, top * steps[1]), *steps)
        panels = ir.Operand(scratch, blocks.panels.at(point, left * blocks.depth), blocking.width)
        writer.line(tile := ir.Tile(FLOAT32, blocking.rows, blocks.panel_lanes))
        writer.line(ir.Multiply(tile, squares, panels, depth, blocking.rows))
        writer.line(ir.Spill(tile, done := ir.Buffer("done", FLOAT32)))
        size, step = blocking.rows * blocking.width, blocks.spilled_lanes.width
        with writer.loop("place", size, step=step, unrolled=True) as place:
            start = blocks.totals.at(point, left * blocks.height + top * blocking.width)
            total = ir.Access(scratch, start + place, blocks.spilled_lanes)
            value: ir.Value = ir.Read(ir.Access(done, place, blocks.spilled_lanes))
            if accumulates:
                earlier = ir.Read(total, _less(0, blocks.first_tile))
                value = ir.Call("add", (earlier, value), FLOAT32)
            writer.line(ir.Write(total, value))


def _less(a: Index, b: Index) -> ir.Value:
    return ir.Call("less", (ir.FromIndex(a, INT32), ir.FromIndex(b, INT32)), BOOL)
