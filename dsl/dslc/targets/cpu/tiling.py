"""Chooses a product's register tile, its cache blocks, and what to pack."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dslc.kernels.kernel import Kernel
from dslc.kernels.product import Product
from dslc.kernels.sizing import estimated
from dslc.sizes import estimate, lowest_estimate
from dslc.targets.cpu.machine import Machine
from dslc_runtime.execution.state import PAGE

BLOCK_BYTES = 200_000  # of packed panels: what stays in a core's second-level cache
FIRST_LEVEL_BYTES = 16_384
WAYS = 8  # lines a page apart that the first-level cache holds
FAR = 256  # bytes; rows this far apart fall into few cache sets, and are not prefetched
FEW_STRIPS, FEW_ROWS, FEW_ROWS_TO_TRANSPOSE_FOR = 8, 96, 512
SLICE = 256  # steps of the depth
# A deeper product is taken in slices. Packing the left operand for each block needs wider blocks.
DEEPEST, DEEPEST_TO_PACK_LEFT = 1536, 384
BAND_BYTES = 384  # whole cache lines of a transposed left operand
PARTIAL_BYTES = 400_000  # of a group's sums, which live on the stack with the panels
MOST_ROWS, MOST_VECTORS = 12, 4  # of a tile
FMA_PORTS = 2
FMA_LATENCY = 4.4  # with a margin, since a tile that only just hides it never makes up for a stall


@dataclass(frozen=True)
class Slices:
    """A slice is `length` steps of one of the depth's loops, with all the loops after it."""

    outer_loops: tuple[int, ...]  # those before it
    length: int
    group: int  # strips that go through the slices together


@dataclass(frozen=True)
class Tiling:
    row_loop: int
    column_loop: int
    depth_loops: tuple[int, ...]  # of a slice; the last runs inside the tile routine
    slices: Slices | None
    rows: int  # of a tile
    width: int
    blocks: int  # the panels, each `width` columns wide, are taken in this many groups
    shares_blocks: bool  # or only their strips
    packs_right: bool
    band: int | None  # strips of the left operand that are packed together, if any are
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
    left_step, right_step = (abs(x.coefficient(depth_loops[-1])) for x in (left, right))
    if left_step == right_step == 1 and min(all_rows, columns) < 4 and depth >= 16:
        return None

    most_rows = MOST_ROWS if left.coefficient(row_loop) * itemsize % PAGE else WAYS - 1
    lanes, registers = machine.lanes(itemsize), machine.vector_registers
    rows, width, cycles = register_tile(height, columns, lanes, registers, most_rows)
    panels, contiguous = -(-columns // width), right.coefficient(column_loop) == 1
    right_bytes, strips = panels * depth * width * itemsize, all_rows / rows
    packs_right = not contiguous or _is_worth_packing(right_bytes, right_step * itemsize, strips)
    held = kernel.bitcasts.get(product.right.buffer, kernel.buffers[product.right.buffer])
    packs_right |= held.itemsize < itemsize and strips > FEW_STRIPS  # so it is widened only once
    packs_left = left.coefficient(row_loop) == 1 and left_step * itemsize >= FAR and panels >= 3

    length = None
    if (packs_left and depth > DEEPEST_TO_PACK_LEFT) or (packs_right and depth > DEEPEST):
        cut, length = _cut([kernel.sizes[k] for k in depth_loops], SLICE)
        outer_loops, depth_loops = depth_loops[:cut], depth_loops[cut:]
        depth = length * kernel.extent(depth_loops[1:])
    blocks = min(panels, math.ceil(panels * depth * width * itemsize / BLOCK_BYTES))
    if not packs_right and strips <= FEW_STRIPS and right_bytes > BLOCK_BYTES:
        blocks = panels  # each is used up while the next is on its way
    # Threads that share the strips keep to their own rows, but each reads and packs every block.
    is_short = fewest_rows < (FEW_ROWS if contiguous else FEW_ROWS_TO_TRANSPOSE_FOR)
    splits_columns = is_short and columns >= fewest_rows and (packs_right or blocks > 1)
    if splits_columns and not product.batch:
        blocks = min(panels, blocks + blocks % 2)
    is_prepacked = depth * width in map(right.coefficient, product.columns[-2:-1])
    shares_blocks = splits_columns or is_prepacked or bool(product.batch) or length is not None

    slices = None
    if length:
        strip_bytes = rows * -(-panels // blocks) * width * itemsize
        slices = Slices(outer_loops, length, min(PARTIAL_BYTES // strip_bytes, 128))
    band = max(1, BAND_BYTES // (rows * itemsize)) if packs_left else None
    cycles *= math.prod(kernel.sizes) / height / columns
    return Tiling(
        row_loop,
        column_loop,
        depth_loops,
        slices,
        rows,
        width,
        blocks,
        shares_blocks,
        packs_right,
        band,
        cycles,
    )


def panel_width(kernel: Kernel, product: Product, tiling: Tiling, machine: Machine) -> int:
    """The best that divides the columns, for panels that are packed ahead; or else the tile's."""
    height, columns = (estimate(kernel.sizes[x]) for x in (tiling.row_loop, tiling.column_loop))
    lanes = machine.lanes(kernel.values[product.value].dtype.itemsize)
    registers = machine.multiplying_by(product.dot).vector_registers

    def cycles(width: int) -> float:
        return register_tile(height, width, lanes, registers)[2] / width

    widths = [lanes * n for n in range(1, MOST_VECTORS + 1) if columns % (lanes * n) == 0]
    return min(widths, key=cycles, default=tiling.width)


def _is_worth_packing(nbytes: int, step_bytes: int, strips: float) -> bool:
    """Of a right operand whose panels could be read where they lie."""
    if step_bytes < FAR or nbytes <= FIRST_LEVEL_BYTES:
        return False
    is_crowded = step_bytes % (PAGE // 2) == 0 and nbytes > BLOCK_BYTES
    return strips > (2 if is_crowded else FEW_STRIPS)


def _cut(sizes: Sequence[int], ideal: int) -> tuple[int, int]:
    """Which loop to cut, and into what lengths, for slices of about `ideal` steps."""
    cut = next(n for n in range(len(sizes)) if math.prod(sizes[n + 1 :]) <= 1.5 * ideal)
    size, length = sizes[cut], ideal / math.prod(sizes[cut + 1 :])
    divisors = [n for n in range(math.ceil(0.75 * length), int(1.3 * length) + 1) if size % n == 0]
    without_sliver = -(-size // max(1, round(size / length)))
    return cut, min(divisors, key=lambda n: abs(n - length), default=without_sliver)


def register_tile(
    height: int, columns: int, lanes: int, registers: int, most_rows: int = MOST_ROWS
) -> tuple[int, int, float]:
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
        for vectors in range(1, min(MOST_VECTORS, -(-columns // lanes)) + 1)
        for rows in range(1, min(height, most_rows) + 1)
        if (rows + 1) * vectors + 1 <= registers
    ]
    rows, vectors = best = min(shapes, key=cycles)
    return rows, vectors * lanes, cycles(best)
