"""Packs weights into panels ahead of their product: constants now, and a scan's before its loop.

This pays where a product has few rows, and so uses each panel only a few times. A thread takes the
same panels at each step of a loop, so they stay in its own cache if they fit.
"""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from dslc.ir import TensorType
from dslc.ir.affine import Affine
from dslc.ir.types import DType, row_major_strides
from dslc.kernels.coalescing import coalesce_loops, split_loop
from dslc.kernels.kernel import Address, Kernel, Load, Store
from dslc.kernels.product import Product, find_product
from dslc.kernels.program import Argument, Instruction, Launch, Loop, Repeat, flatten
from dslc.passes.layout import ROWS_THAT_HIDE_PACKING
from dslc.passes.memory_planning import Place
from dslc.sizes import lowest_estimate, symbols_in
from dslc.targets.cpu.machine import Machine
from dslc.targets.cpu.tiling import (
    BLOCK_BYTES,
    FEW_ROWS_TO_TRANSPOSE_FOR,
    choose_tiling,
    panel_width,
)
from dslc.targets.cpu.winograd import choose_blocking
from dslc_runtime.engine import Array


@dataclass(frozen=True)
class _Panels:
    """A product's weights in the order that it reads them, and the kernel that then does."""

    kernel: Kernel
    buffer: int
    type: TensorType
    source: Affine  # of each element, in the weights as they were

    def of(self, values: Array) -> Array:
        shape, dtype, source = (
            self.type.shape,
            self.type.dtype,
            self.source * self.type.dtype.itemsize,
        )
        steps = [source.coefficient(axis) for axis in range(len(shape))]
        return np.ndarray(shape, dtype, np.ascontiguousarray(values), source.offset, steps).copy()

    def packing_kernel(self, held_as: DType) -> Kernel:
        """Its buffers are the weights and the panels."""
        shape, dtype = self.type.shape, self.type.dtype
        target = Affine.dot(map(Affine.along, range(len(shape))), row_major_strides(shape))
        load, store = Load(dtype, Address(0, self.source)), Store(Address(1, target), 0)
        return coalesce_loops(Kernel((held_as, dtype), shape, (), (load,), (store,)))


def prepack(steps: Iterable[Instruction], machine: Machine) -> tuple[Instruction, ...]:
    return tuple(each for step in steps for each in _prepacked(step, machine))


def _prepacked(step: Instruction, machine: Machine) -> Iterator[Instruction]:
    if isinstance(step, Repeat):
        yield replace(step, steps=prepack(step.steps, machine))
    elif isinstance(step, Loop):
        before: list[Launch] = []
        loop = _in_loop(step, machine, _fixed_in(step), before)
        yield from before
        yield replace(loop, shared=loop.shared.union(x.arguments[1].place for x in before))
    else:
        yield _on_panels(step, machine, (), []) if isinstance(step, Launch) else step


def _fixed_in(loop: Loop) -> set[Argument]:
    launches = [step for step in flatten(loop.steps) if isinstance(step, Launch)]
    written = {x.arguments[each.address.buffer].place for x in launches for each in x.kernel.stores}
    used = (argument for launch in launches for argument in launch.arguments)
    return {x for x in used if not x.slices and x.place not in written}


def _in_loop(
    loop: Loop, machine: Machine, fixed: Container[Argument], before: list[Launch]
) -> Loop:
    def inside(step: Instruction) -> Instruction:
        if isinstance(step, Loop):
            return _in_loop(step, machine, fixed, before)
        return _on_panels(step, machine, fixed, before) if isinstance(step, Launch) else step

    return replace(loop, steps=tuple(map(inside, loop.steps)))


def _on_panels(
    launch: Launch, machine: Machine, fixed: Container[Argument], before: list[Launch]
) -> Launch:
    """The launches that pack `fixed` weights are added to `before`."""
    if (product := find_product(launch.kernel)) is None:
        return launch
    weights = launch.arguments[product.right.buffer]
    values = None if weights.slices or weights.member else weights.place.values
    rows = lowest_estimate(launch.kernel.extent(product.rows))
    if values is None and (weights not in fixed or rows >= ROWS_THAT_HIDE_PACKING):
        return launch
    if (panels := _panels(launch.kernel, product, machine)) is None:
        return launch
    if values is not None:
        packed = Argument(replace(weights.place, type=panels.type, values=panels.of(values)))
    else:
        packed = Argument(Place("temporary", f"{weights.place.name} panels", panels.type))
        packing = panels.packing_kernel(weights.place.type.dtype)
        origin = replace(launch.origin, part="panels")
        before.append(Launch(packing, (weights, packed), launch.layers, origin))
    arguments = (packed if n == panels.buffer else x for n, x in enumerate(launch.arguments))
    return replace(launch, kernel=panels.kernel, arguments=tuple(arguments))


def _panels(kernel: Kernel, product: Product, machine: Machine) -> _Panels | None:
    buffer, offset = product.right.buffer, product.right.offset
    dtype = kernel.bitcasts.get(buffer, kernel.buffers[buffer])
    if symbols_in((*offset.bounds(kernel.sizes), *(kernel.sizes[k] for k in kernel.inner))):
        return None
    is_short = lowest_estimate(kernel.extent(product.rows)) < FEW_ROWS_TO_TRANSPOSE_FOR
    is_read_once = sum(address.buffer == buffer for address in kernel.addresses) == 1
    is_large = kernel.extent(offset.axes) * dtype.itemsize > BLOCK_BYTES
    if not (is_short and is_large and is_read_once):
        return None
    if not (wanted := _panels_of(kernel, product, machine)):
        return None
    column_loop, depth_loops, width = wanted
    count, left_over = divmod(kernel.sizes[column_loop], width)
    if left_over or count < 2:
        return None

    kernel, lanes = split_loop(kernel, column_loop, count), column_loop + 1
    (old,) = (address for address in kernel.addresses if address.buffer == buffer)
    depth = [loop + (loop >= lanes) for loop in depth_loops]
    loops = [*(loop for loop in old.offset.axes if loop not in (*depth, lanes)), *depth, lanes]
    shape = tuple(kernel.sizes[loop] for loop in loops)
    new = Address(buffer, Affine.dot(map(Affine.along, loops), row_major_strides(shape)))
    values = tuple(
        replace(value, address=new) if isinstance(value, Load) and value.address == old else value
        for value in kernel.values
    )
    source = old.offset.substitute({loop: Affine.along(n) for n, loop in enumerate(loops)})
    buffers = (*kernel.buffers[:buffer], dtype, *kernel.buffers[buffer + 1 :])
    kernel = replace(kernel, buffers=buffers, values=values)
    return _Panels(kernel, buffer, TensorType(shape, dtype), source)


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
    if not (tiling := choose_tiling(kernel, product, machine)):
        return None
    outer = tiling.slices.outer_loops if tiling.slices else ()
    width = panel_width(kernel, product, tiling, machine)
    return tiling.column_loop, (*outer, *tiling.depth_loops), width
