"""Packs constant weights into panels now, so that no run has to.

This pays where a product has few rows, and so uses each panel only a few times.
"""

from dataclasses import replace

import numpy as np

from dslc.ir import TensorType
from dslc.ir.affine import Affine
from dslc.ir.types import row_major_strides
from dslc.kernels.coalescing import split_loop
from dslc.kernels.kernel import Address, Kernel, Load
from dslc.kernels.product import Product, find_product
from dslc.kernels.program import Argument, Instruction, Launch
from dslc.sizes import lowest_estimate, symbols_in
from dslc.targets.cpu.machine import Machine
from dslc.targets.cpu.tiling import BLOCK_BYTES, FEW_ROWS_TO_TRANSPOSE_FOR, choose_tiling
from dslc.targets.cpu.winograd import choose_blocking


def prepack(step: Instruction, machine: Machine) -> Instruction:
    if not isinstance(step, Launch) or (product := find_product(step.kernel)) is None:
        return step
    kernel, buffer = step.kernel, product.right.buffer
    place = step.arguments[buffer].place
    if place.values is None or not (wanted := _panels_of(kernel, product, machine)):
        return step
    column_loop, depth_loops, width = wanted
    if symbols_in((*product.right.offset.bounds(kernel.sizes), kernel.sizes[column_loop])):
        return step
    panels, left_over = divmod(kernel.sizes[column_loop], width)
    is_short = lowest_estimate(kernel.extent(product.rows)) < FEW_ROWS_TO_TRANSPOSE_FOR
    is_read_once = sum(address.buffer == buffer for address in kernel.addresses) == 1
    is_large = panels > 1 and place.type.nbytes > BLOCK_BYTES
    if (
        symbols_in(kernel.sizes[k] for k in kernel.inner)
        or left_over
        or not (is_short and is_large and is_read_once)
    ):
        return step

    kernel, lanes = split_loop(kernel, column_loop, panels), column_loop + 1
    (old,) = (address for address in kernel.addresses if address.buffer == buffer)
    depth = [loop + (loop >= lanes) for loop in depth_loops]
    loops = [*(loop for loop in old.offset.axes if loop not in (*depth, lanes)), *depth, lanes]
    shape = tuple(kernel.sizes[loop] for loop in loops)
    steps = [old.offset.coefficient(loop) * place.values.itemsize for loop in loops]
    source = np.ascontiguousarray(place.values)
    packed = np.ndarray(shape, source.dtype, source, old.offset.offset * source.itemsize, steps)

    new = Address(buffer, Affine.dot(map(Affine.along, loops), row_major_strides(shape)))
    values = tuple(
        replace(value, address=new) if isinstance(value, Load) and value.address == old else value
        for value in kernel.values
    )
    arguments = list(step.arguments)
    place = replace(place, type=TensorType(shape, source.dtype), values=packed.copy())
    arguments[buffer] = Argument(place)
    return replace(step, kernel=replace(kernel, values=values), arguments=tuple(arguments))


def _panels_of(
    kernel: Kernel, product: Product, machine: Machine
) -> tuple[int, tuple[int, ...], int] | None:
    """The loop of the columns, those of the depth, and a panel's width."""
    if blocking := choose_blocking(kernel, product, machine):
        found = blocking.correlation
        depth = (found.channel, *map(found.short, found.slides))
        is_streamed = found.taps == product.right and not found.is_gradient
        is_streamed &= blocking.channels < kernel.sizes[found.channel]
        return (found.column, depth, blocking.columns) if is_streamed else None
    tiling = choose_tiling(kernel, product, machine)
    return (tiling.column_loop, tiling.depth_loops, tiling.width) if tiling else None
