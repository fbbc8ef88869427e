"""A tiled matrix product: packing its operands, multiplying a tile, and its epilogue."""

import math

from dslc.ir.affine import Affine
from dslc.ir.types import row_major_strides
from dslc.kernels.product import Product
from dslc.kernels.sizing import estimated
from dslc.sizes import Size, estimate
from dslc.targets.cpu import loops as ir
from dslc.targets.cpu.indices import Index
from dslc.targets.cpu.machine import Machine
from dslc.targets.cpu.prefetching import Prefetcher
from dslc.targets.cpu.product_loops import ProductLoops, Range, Slice
from dslc.targets.cpu.sharing import Work
from dslc.targets.cpu.tiling import Tiling
from dslc.targets.cpu.writer import Writer

CHUNK = 8  # steps that are packed at a time into each of several panels, so memory is read in runs


def write_product(writer: Writer, product: Product, tiling: Tiling, machine: Machine) -> Work:
    loops = ProductLoops(writer, product, tiling, machine)
    _Product(loops).write()
    typical = estimated(writer.kernel)
    epilogue = typical.cost - 2 * math.prod(typical.sizes)
    return Work(loops.tasks, tiling.cycles + epilogue / tiling.width)


class _Product:
    def __init__(self, loops: ProductLoops) -> None:
        self.loops, self.writer, self.tiling = loops, loops.writer, loops.tiling
        self.dtype = loops.kernel.values[loops.product.value].dtype
        self.prefetcher = Prefetcher(loops)

    def write(self) -> None:
        loops, tiling, slices = self.loops, self.tiling, self.tiling.slices
        with (
            loops.each_block() as strips,
            loops.each_run("group", strips, slices.group if slices else None) as group,
            loops.each_slice() as piece,
        ):
            if tiling.packs_right:
                self._pack_right()
            with loops.each_run("band", group, tiling.band) as band:
                if tiling.band:
                    self._pack_left(band)
                with loops.each_strip(band) as strip, loops.each_panel():
                    self._tile(strip - group[0], strip - band[0] if tiling.band else 0, piece)

    def _tile(self, in_group: Index, in_band: Index, piece: Slice | None) -> None:
        """The strip has these numbers."""
        loops, writer, is_last = self.loops, self.writer, piece.is_last if piece else 1
        tile = self._multiply(in_group, in_band, is_last)
        if piece:
            sums = self._add_to_partial_sums(tile, in_group, piece)
        else:
            sums = ir.Operand(ir.Buffer("done", self.dtype), 0, self.tiling.width)
            writer.line(ir.Spill(tile, sums.buffer))
        with writer.only_if(is_last), loops.each_result() as at:
            result = ir.Access(sums.buffer, sums.offset + at, writer.lanes)
            writer.define(loops.product.value, ir.Read(result))
            writer.stores(loops.kernel.stores)

    def _up_to(self, strips: int) -> int:
        """Scratch has no room for more strips than there are."""
        return min(strips, self.loops.strips) if isinstance(self.loops.strips, int) else strips

    def _packed(self, name: str, count: Size, width: int, number: Index) -> ir.Operand:
        """One of `count` panels in scratch, from where the depth's loops are."""
        sizes = (*self.loops.depth_sizes, width)
        buffer = self.writer.allocate(name, self.dtype, count * math.prod(sizes))
        inside = Affine.dot(
            map(Affine.along, self.tiling.depth_loops), row_major_strides(sizes)[:-1]
        )
        return ir.Operand(buffer, number * math.prod(sizes) + self.writer.position(inside), width)

    def _packed_right(self) -> ir.Operand:
        panel = self.writer.counters[self.loops.panel]
        return self._packed("panels", self.loops.block_panels, self.tiling.width, panel)

    def _packed_left(self, in_band: Index) -> ir.Operand:
        assert self.tiling.band
        return self._packed("strip_rows", self._up_to(self.tiling.band), self.tiling.rows, in_band)

    def _pack_right(self) -> None:
        loops = self.loops
        in_runs = loops.right().stride == 1 and estimate(loops.block_panels) > 1
        with (
            loops.each_segment() as segment,
            loops.each_chunk(segment, CHUNK if in_runs else None) as depth,
            loops.each_panel(),
        ):
            to = self._packed_right()
            self.writer.line(ir.Pack(to.buffer, to.offset, loops.right(), loops.lanes, depth))

    def _pack_left(self, band: Range) -> None:
        loops, rows = self.loops, self.tiling.rows
        lanes = ir.Lanes("strip_lanes", rows, is_whole=loops.rows_in_use == rows)
        self.writer.line(ir.Span(lanes, 0, loops.rows_in_use))
        with (
            loops.each_segment() as segment,
            loops.each_chunk(segment, CHUNK) as depth,
            loops.each_strip(band) as strip,
        ):
            to = self._packed_left(strip - band[0])
            self.writer.line(ir.Pack(to.buffer, to.offset, loops.left(), lanes, depth))

    def _multiply(self, in_group: Index, in_band: Index, is_last: Index) -> ir.Tile:
        loops, writer, tiling = self.loops, self.writer, self.tiling
        writer.line(tile := ir.Tile(self.dtype, tiling.rows, loops.lanes, loops.product.dot))
        with self.prefetcher.each_run(in_group, in_band, is_last) as depth:
            left = self._packed_left(in_band) if tiling.band else loops.left()
            right = self._packed_right() if tiling.packs_right else loops.right()
            rows = tiling.rows if tiling.band else loops.rows_in_use
            writer.line(ir.Multiply(tile, left, right, depth, rows))
        return tile

    def _add_to_partial_sums(self, tile: ir.Tile, in_group: Index, piece: Slice) -> ir.Operand:
        """Each slice is summed from 0, which also makes rounding errors grow more slowly."""
        writer, tiling, panels = self.writer, self.tiling, self.loops.block_panels
        assert tiling.slices
        size = tiling.rows * tiling.width
        buffer = writer.allocate(
            "partial", self.dtype, self._up_to(tiling.slices.group) * panels * size
        )
        start = (in_group * panels + writer.counters[self.loops.panel]) * size
        sums = ir.Operand(buffer, writer.set_counter("at", start), tiling.width)
        for test, adds in ((piece.is_first, False), (piece.is_later, True)):
            with writer.only_if(test):
                writer.line(ir.Unload(tile, sums, adds))
        return sums
