"""Chooses the size of the tiles and of the blocks, and whether they beat a plain product."""

import math
from dataclasses import dataclass

from dslc.ir.types import FLOAT32
from dslc.kernels.kernel import Kernel
from dslc.kernels.product import Product
from dslc.sizes import ceil_div, estimate, lowest_estimate
from dslc.targets.cpu.machine import Machine
from dslc.targets.cpu.tiling import FMA_PORTS, register_tile
from dslc.targets.cpu.winograd.correlation import Correlation, find_correlation
from dslc.targets.cpu.winograd.transforms import POINTS

HELD_BYTES = 2_500_000  # of the transformed image, taps or sums that a thread keeps
LARGEST_SCRATCH = 16_000_000
STRIPS = 4  # that use a panel of transformed weights while it is in the first-level cache
MANY_CHANNELS = 192  # the weights are then transformed a slice at a time, and the image is held
SLICE = 64  # channels
FEW_TASKS = 6  # threads then share the columns as well
THREADS = 2  # that typically transform the same weights
CYCLES_PER_POINT = 4  # to transform one vector
WORTHWHILE = 0.8  # of a plain product's time


@dataclass(frozen=True)
class Blocking:
    correlation: Correlation
    side: int  # of a transformed square
    steps: tuple[int, ...]  # a tile's length along each of the long loops
    rows: int  # of the sums in registers
    width: int
    tiles: int  # in a block
    channels: int  # fewer than all, in a convolution, make a slice of the sum
    columns: int
    cycles: float


def choose_blocking(kernel: Kernel, product: Product, machine: Machine) -> Blocking | None:
    """None where the product is no correlation, or is faster as it stands."""
    if kernel.values[product.value].dtype != FLOAT32 or product.dot:
        return None
    if not machine.vector_bytes or not (found := find_correlation(kernel, product)):
        return None
    lanes, columns = machine.lanes(FLOAT32.itemsize), kernel.sizes[found.column]
    plain = estimate(math.prod(kernel.sizes)) / columns * ceil_div(columns, lanes) / FMA_PORTS
    choices = [_blocking(kernel, found, side, machine) for side in POINTS]
    faster = [each for each in choices if each and each.cycles < WORTHWHILE * plain]
    return min(faster, key=lambda each: each.cycles, default=None)


def _blocking(kernel: Kernel, found: Correlation, side: int, machine: Machine) -> Blocking | None:
    shorts = [kernel.sizes[found.short(slide)] for slide in found.slides]
    steps = tuple(side + 1 - short for short in shorts)
    if min(steps) < 2:
        return None
    lengths = [kernel.sizes[found.long(slide)] for slide in found.slides]
    count = kernel.extent(found.images) * math.prod(map(ceil_div, lengths, steps))
    tiles, filters = estimate(count), kernel.extent(found.filters)
    batch = kernel.extent(found.batch) * filters
    channels, columns = kernel.sizes[found.channel], kernel.sizes[found.column]
    lanes, point_bytes = machine.lanes(FLOAT32.itemsize), side * side * FLOAT32.itemsize
    if min(channels, columns) <= lanes // 2:
        return None

    height = channels if found.is_gradient else tiles
    rows, width, step_cycles = register_tile(height, columns, lanes, machine.vector_registers)
    held = HELD_BYTES // point_bytes
    of_image: float  # how many times it is transformed
    if found.is_gradient:
        tile_block, channel_block = SLICE // 2, _even_block(channels, math.isqrt(held), lanes)
        are_few = lowest_estimate(batch * ceil_div(channels, channel_block)) < 2
        column_block = _even_block(columns, held // channel_block, width, are_few)
        of_image, of_weights = ceil_div(columns, column_block), 1
    elif channels < MANY_CHANNELS:
        tile_block, channel_block = _tile_block(tiles, STRIPS * rows, rows), channels
        are_few = lowest_estimate(batch * ceil_div(count, tile_block)) < FEW_TASKS
        column_block = _even_block(columns, held // channels, width, are_few)
        of_image, of_weights = ceil_div(columns, column_block), THREADS
    else:
        tile_block = _tile_block(tiles, min(held // channels, SLICE), rows)
        channel_block, column_block = SLICE, _even_block(columns, SLICE // 2, width)
        of_image, of_weights = 1 / estimate(filters), ceil_div(tiles, tile_block)
        if tile_block * channels * point_bytes > LARGEST_SCRATCH:
            return None

    of_tiles = ceil_div(channels, channel_block) if found.is_gradient else 1
    vectors = tiles * ceil_div(channels, lanes) * of_image
    vectors += (tiles * of_tiles + channels * of_weights) * ceil_div(columns, lanes)
    multiplying = step_cycles * (tiles if found.is_gradient else channels)
    cycles = estimate(batch) * side * side * (multiplying + CYCLES_PER_POINT * vectors)
    blocks = tile_block, channel_block, column_block
    return Blocking(found, side, steps, rows, width, *blocks, cycles)


def _tile_block(tiles: int, usual: int, rows: int) -> int:
    """Whole strips. A few more than usual are not worth a second block."""
    return ceil_div(tiles, rows) * rows if tiles <= 1.5 * usual else max(1, usual // rows) * rows


def _even_block(size: int, most: int, unit: int, splits: bool = False) -> int:
    """A multiple of `unit` that cuts `size` into one block, or an even number of like blocks."""
    units = ceil_div(size, unit)
    blocks = max(ceil_div(units, max(1, most // unit)), 1 + splits)
    return ceil_div(units, blocks + blocks % 2 * (blocks > 1)) * unit
