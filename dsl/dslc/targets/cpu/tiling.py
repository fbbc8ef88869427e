"""Chooses a product's register tile, its cache blocks, and what to pack."""

import math
from dataclasses import dataclass

from dslc.kernels.kernel import Kernel
from dslc.kernels.product import Product
from dslc.kernels.sizing import estimated
from dslc.sizes import estimate, lowest_estimate
from dslc.targets.cpu.machine import Machine

BLOCK_BYTES = 200_000  # of packed panels: what stays in a core's second-level cache
LARGEST_SCRATCH = 1_000_000  # panels live on the stack
FIRST_LEVEL_BYTES = 16_384
FAR = 256  # bytes; rows this far apart fall into few cache sets, and are not prefetched
FEW_ROWS, FEW_ROWS_TO_TRANSPOSE_FOR = 96, 512
FMA_LATENCY, FMA_PORTS = 4, 2


@dataclass(frozen=True)
class Tiling:
    row_loop: int
    column_loop: int
    depth_loops: tuple[int, ...]  # the last runs inside the tile routine
    rows: int  # of a tile
    width: int
    blocks: int  # the panels, each `width` columns wide, are taken in this many groups
    shares_blocks: bool  # or only their strips
    packs_right: bool
    packs_left: bool
    cycles: float


def choose_tiling(kernel: Kernel, product: Product, machine: Machine) -> Tiling | None:
    """None where plain loops are faster."""
    fewest_rows = lowest_estimate(kernel.extent(product.rows))
    shortest = {loop: lowest_estimate(kernel.sizes[loop]) for loop in product.rows}
    kernel, machine = estimated(kernel), machine.multiplying_by(product.dot)
    itemsize = kernel.values[product.value].dtype.itemsize
    left, right = (address.offset.map_sizes(estimate) for address in (product.left, product.right))
    row_loop = max(product.rows, key=lambda x: (min(shortest[x], 12), min(kernel.sizes[x], 12), x))
    column_loop = product.columns[-1]
    depth_loops = tuple(
        sorted(kernel.inner, key=lambda k: (min(kernel.sizes[k], 8), -abs(right.coefficient(k))))
    )
    height, columns = kernel.sizes[row_loop], kernel.sizes[column_loop]
    all_rows, depth = kernel.extent(product.rows), kernel.extent(kernel.inner)
    contiguous = right.coefficient(column_loop) == 1
    dots = right.coefficient(depth_loops[-1]) == left.coefficient(depth_loops[-1]) == 1
    if dots and min(all_rows, columns) < 4 and depth >= 16:
        return None

    rows, width, cycles = register_tile(
        height, columns, machine.lanes(itemsize), machine.vector_registers
    )
    panels, panel_bytes = -(-columns // width), depth * width * itemsize
    is_far = abs(right.coefficient(depth_loops[-1])) * itemsize >= FAR
    packs_right = not contiguous or (
        is_far and panels * panel_bytes > FIRST_LEVEL_BYTES and all_rows > 8 * rows
    )
    if packs_right and panel_bytes > LARGEST_SCRATCH:
        return None
    blocks = min(panels, math.ceil(panels * panel_bytes / BLOCK_BYTES))
    # Threads that share the strips keep to their own rows, but each reads and packs every block.
    is_short = fewest_rows < (FEW_ROWS if contiguous else FEW_ROWS_TO_TRANSPOSE_FOR)
    splits_columns = is_short and columns >= fewest_rows and (packs_right or blocks > 1)
    if splits_columns and not product.batch:
        blocks = min(panels, blocks + blocks % 2)
    is_prepacked = depth * width in map(right.coefficient, product.columns[-2:-1])
    shares_blocks = splits_columns or is_prepacked or bool(product.batch)
    packs_left = (
        len(depth_loops) == 1
        and left.coefficient(row_loop) == 1
        and abs(left.coefficient(depth_loops[-1])) * itemsize >= FAR
        and panels >= 3 * blocks
        and depth * rows * itemsize <= FIRST_LEVEL_BYTES * 2
    )
    cycles *= math.prod(kernel.sizes) / height / columns
    return Tiling(
        row_loop,
        column_loop,
        depth_loops,
        rows,
        width,
        blocks,
        shares_blocks,
        packs_right,
        packs_left,
        cycles,
    )


def register_tile(height: int, columns: int, lanes: int, registers: int) -> tuple[int, int, float]:
    """The rows and width that cover a result in the fewest cycles for each step of the depth."""
    if columns <= lanes // 2:
        lanes = 1 << (columns - 1).bit_length()

    def step_cycles(rows: int, vectors: int) -> float:
        loads = rows + vectors
        return (
            max(rows * vectors / FMA_PORTS, loads / 2, FMA_LATENCY)
            + 0.1 * loads
            + 0.6 * (vectors > 2)
        )

    def cycles(shape: tuple[int, int]) -> float:
        rows, vectors = shape
        full, rest = divmod(-(-columns // lanes), vectors)
        per_strip = full * step_cycles(rows, vectors) + bool(rest) * step_cycles(rows, rest)
        return -(-height // rows) * per_strip

    shapes = [
        (rows, vectors)
        for vectors in range(1, min(4, -(-columns // lanes)) + 1)
        for rows in range(1, min(height, 12) + 1)
        if (rows + 1) * vectors + 1 <= registers
    ]
    rows, vectors = best = min(shapes, key=cycles)
    return rows, vectors * lanes, cycles(best)
