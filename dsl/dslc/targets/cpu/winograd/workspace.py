"""A thread's blocks in a Winograd kernel: their scratch, and the loops that go through them.

    squares[point, slice, tile, channel]                the image, transformed
    panels[point, panel, depth, column in the panel]    the taps, transformed
    totals[point, panel, row, column in the panel]      the sums of their products

The rows are tiles and the depth is channels, or in a weight's gradient the other way round.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from dslc.ir.types import FLOAT32
from dslc.kernels.product import Product
from dslc.sizes import at_most, ceil_div, divide_exactly
from dslc.targets.cpu import loops as ir
from dslc.targets.cpu.indices import Arithmetic, Expression, Index
from dslc.targets.cpu.machine import Machine
from dslc.targets.cpu.sharing import unravel
from dslc.targets.cpu.winograd import transforms
from dslc.targets.cpu.winograd.blocking import Blocking
from dslc.targets.cpu.writer import Writer
from dslc.targets.writer import counter_names
from dslc_runtime.execution.state import ALIGNMENT

NAMES = frozenset(
    {"transformed", "halfway", "results", "point", "part", "line", "member", "place"}
    | {"first_tile", "first_channel", "first_column", "tile_count", "channel", "result_lanes"}
    | {"first_place", "held"}
    | {"whole", "channel_lanes", "column_lanes", "panel_lanes", "even0", "even1", "odd0", "odd1"}
    | {f"term{n}" for n in range(max(transforms.POINTS))}
)

Transform = Callable[[Sequence[ir.Value]], Sequence[ir.Value]]


@dataclass(frozen=True)
class Region:
    """Of the scratch, with a matrix for each point."""

    start: int
    stride: int

    def at(self, point: Index, offset: Index) -> Index:
        return point * self.stride + offset + self.start


class Workspace:
    def __init__(
        self, writer: Writer, product: Product, blocking: Blocking, machine: Machine
    ) -> None:
        self.writer, self.product, self.blocking, self.machine = writer, product, blocking, machine
        self.kernel = kernel = writer.kernel
        self.found = found = blocking.correlation
        self.names = counter_names(kernel)
        self.side, self.vector = blocking.side, machine.lanes(FLOAT32.itemsize)
        self.channels, self.columns = kernel.sizes[found.channel], kernel.sizes[found.column]
        self.shorts = [found.short(slide) for slide in found.slides]
        self.longs = [found.long(slide) for slide in found.slides]
        self.tile_counts = [
            *(kernel.sizes[loop] for loop in found.images),
            *(
                ceil_div(kernel.sizes[x], n)
                for x, n in zip(self.longs, blocking.steps, strict=True)
            ),
        ]

        self.whole = writer.lanes_along(self.vector, self.vector, "whole")
        self.channel_lanes = writer.lanes_along(self.channels, self.vector, "channel_lanes")
        self.column_lanes = writer.lanes_along(self.columns, self.vector, "column_lanes")
        self.panel_lanes = writer.lanes_along(blocking.width, blocking.width, "panel_lanes")

        height = blocking.channels if found.is_gradient else blocking.tiles
        self.height = height = ceil_div(height, blocking.rows) * blocking.rows
        self.depth = blocking.tiles if found.is_gradient else blocking.channels
        self.tile_stride = _spaced(max(blocking.channels, height * found.is_gradient))
        self.slices = 1 if found.is_gradient else ceil_div(self.channels, blocking.channels)
        self.squares = Region(0, _spaced(self.slices * blocking.tiles * self.tile_stride))
        self.panels = self._after(self.squares, self.depth * blocking.columns)
        self.totals = self._after(self.panels, height * blocking.columns)
        # One allocation: glibc would give several of this size back to the system after each call.
        self.scratch = writer.allocate("transformed", FLOAT32, self._after(self.totals, 0).start)
        self.halfway = writer.allocate("halfway", FLOAT32, self.side**2 * self.vector)

        self.first_tile: Index = 0
        self.first_channel: Index = 0
        self.first_column: Index = 0
        self.tile_count: Index = 0

    def _after(self, region: Region, count: int) -> Region:
        return Region(region.start + self.side**2 * region.stride, _spaced(count))

    def enter(self, loops: Sequence[int], positions: Sequence[Index]) -> None:
        for loop, position in zip(loops, positions, strict=True):
            self.writer.counters[loop] = self.writer.set_counter(self.names[loop], position)

    def enter_tiles(self, first: Index, tiles: Index) -> None:
        self.first_tile = first
        count = up_to(self.blocking.tiles, first, tiles)
        self.tile_count = self.writer.set_counter("tile_count", count)

    @contextmanager
    def each_tile(self) -> Iterator[Index]:
        """Of the block. Inside, the long loops are at the tile's corner."""
        with self.writer.loop("member", self.tile_count, *self.found.images) as member:
            *images, down, across = unravel(self.first_tile + member, self.tile_counts)
            height, width = self.blocking.steps
            self.enter([*self.found.images, *self.longs], [*images, down * height, across * width])
            yield member

    @contextmanager
    def each_channel(self, lanes: ir.Lanes | None = None) -> Iterator[Index]:
        """Of the block, singly or in vectors."""
        writer, loop = self.writer, self.found.channel
        count = self.channel_count()
        with writer.loop("channel", count, step=lanes.width if lanes else 1) as channel:
            writer.counters[loop] = self.first_channel + channel
            if lanes:
                writer.span(lanes, writer.counters[loop], self.channels)
            yield channel

    @contextmanager
    def each_column(self) -> Iterator[Index]:
        """Of the block, in vectors."""
        writer, loop = self.writer, self.found.column
        with writer.loop("column", self.column_count(), step=self.vector) as column:
            writer.counters[loop] = self.first_column + column
            writer.span(self.column_lanes, writer.counters[loop], self.columns)
            yield column

    @contextmanager
    def each_slice(self) -> Iterator[Index]:
        """Of a convolution's channels. Gives where its squares start."""
        with self.writer.loop("part", self.slices) as part:
            first = part * self.blocking.channels
            self.first_channel = self.writer.set_counter("first_channel", first)
            yield part * (self.blocking.tiles * self.tile_stride)

    def channel_count(self) -> Index:
        return up_to(self.blocking.channels, self.first_channel, self.channels)

    def column_count(self) -> Index:
        return up_to(self.blocking.columns, self.first_column, self.columns)

    def at_point(self, region: Region, start: Index, down: Index, across: Index) -> ir.Access:
        return ir.Access(self.scratch, region.at(down * self.side + across, start), self.whole)

    def in_panels(self, length: int, row: Index, column: Index) -> Index:
        width = self.blocking.width
        start = (column // width * length + row) * width + column % width
        return self.writer.set_counter("first_place", start)

    def name(self, name: str, value: ir.Value) -> ir.Value:
        self.writer.line(ir.Assign(variable := ir.Variable(name, FLOAT32, self.vector), value))
        return variable

    def transform(
        self,
        shape: Sequence[int],
        read: Callable[[Index, Index], ir.Value],
        along: Sequence[Transform],
        target: Callable[[Index, Index], ir.Access],
    ) -> None:
        """A square's columns, and then its rows."""
        writer, (height, width) = self.writer, shape

        def halfway(down: Index, across: Index) -> ir.Access:
            return ir.Access(self.halfway, (down * width + across) * self.vector, self.whole)

        with writer.loop("line", width) as across:
            terms = [self.name(f"term{n}", read(n, across)) for n in range(height)]
            for n, value in enumerate(column := along[0](terms)):
                writer.line(ir.Write(halfway(n, across), value))
        with writer.loop("line", len(column)) as down:
            terms = [self.name(f"term{n}", ir.Read(halfway(down, n))) for n in range(width)]
            for n, value in enumerate(along[1](terms)):
                writer.line(ir.Write(target(down, n), value))


def _spaced(count: int) -> int:
    """An odd number of cache lines, so that things this far apart fall into different sets."""
    line = ALIGNMENT // FLOAT32.itemsize
    return (ceil_div(count, line) | 1) * line


def up_to(block: int, start: Index, size: Index) -> Index:
    """The length of the block at `start`, of an axis that is cut into such blocks."""
    if not isinstance(size, Expression):
        if divide_exactly(size, block) is not None:
            return block
        if at_most(size, block):
            return size
    return Arithmetic("min", size - start, block)
