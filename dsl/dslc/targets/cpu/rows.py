"""Every kernel but a tiled product: plain loops, with one of them in vectors."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from dslc.ir.primitives.reduce import neutral_element
from dslc.kernels.kernel import Kernel, Load, Reduction, ValueId
from dslc.kernels.phases import inner_stores, is_scatter, outer_stores, passes_of, reductions_of
from dslc.targets.cpu.sharing import digits_of_task, shared_prefix, worthwhile_parts
from dslc.targets.cpu.writer import Writer, applied
from dslc.targets.writer import element_name, number
from dslc_runtime.cpu.host import host

_FOLDS = {
    "add": "lane_sum",
    "mul": "lane_product",
    "maximum": "lane_maximum",
    "minimum": "lane_minimum",
}
LIGHT = 12  # instructions for each element; a heavier body has enough to overlap in one register


def write_rows(writer: Writer) -> int:
    """Returns the number of parts that the kernel is worth."""
    return _Rows(writer).write()


def _register_lanes(kernel: Kernel) -> int:
    varying = [v for v, loops in zip(kernel.values, kernel.loops_of, strict=True) if loops]
    doubles = any(value.dtype == "float64" for value in varying)
    return host().vector_bytes // (8 if doubles else 4)


def _cycles(kernel: Kernel, loop: int | None) -> float:
    """A rough time with vectors along this loop. Each lane of a strided access is on its own."""
    elements = math.prod(kernel.sizes)
    if loop is None:
        return kernel.cost / 2
    size, lanes = kernel.sizes[loop], _register_lanes(kernel)
    strided = sum(
        address.offset.coefficient(loop) not in (0, 1)
        or any(loop in kernel.loops_of[index] for index, _ in address.indirect)
        for address in kernel.addresses
    )
    folds = 8 * elements / kernel.extent(kernel.inner) * len(reductions_of(kernel))
    vectors = math.ceil(size / lanes) / size
    return kernel.cost * vectors / 2 + strided * elements + folds * (loop in kernel.inner)


class _Rows:
    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.kernel = kernel = writer.kernel
        # A scatter's inner loops may hit one element twice, so they run one step at a time.
        allowed = kernel.outer if is_scatter(kernel) else range(len(kernel.sizes))
        self.vector = min([*reversed(allowed), None], key=lambda loop: _cycles(kernel, loop))
        self.width = self._choose_width()
        writer.vector_loop = self.vector

    def _choose_width(self) -> int:
        if self.vector is None:
            return 1
        kernel, size = self.kernel, self.kernel.sizes[self.vector]
        light = kernel.cost <= LIGHT * math.prod(kernel.sizes)
        width = _register_lanes(kernel) * (2 if light else 1)
        loads = [value.address for value in kernel.values if isinstance(value, Load)]
        if any(address.offset.coefficient(self.vector) not in (0, 1) for address in loads):
            width = _register_lanes(kernel)
        elif light and kernel.inner:
            width *= 2  # separate sums hide the latency of adding
        while width >= 2 * size or (
            width > _register_lanes(kernel) and size % width and size < 4 * width
        ):
            width //= 2
        return width

    def _count(self, loop: int) -> int:
        return (
            -(-self.kernel.sizes[loop] // self.width)
            if loop == self.vector
            else self.kernel.sizes[loop]
        )

    def _ordered(self, loops: Sequence[int]) -> list[int]:
        if is_scatter(self.kernel):
            return list(loops)
        offsets = [address.offset for address in self.kernel.addresses]

        def pace(loop: int) -> tuple[bool, int]:
            return loop != self.vector, sum(abs(offset.coefficient(loop)) for offset in offsets)

        return sorted(loops, key=pace, reverse=True)

    def write(self) -> int:
        kernel, writer = self.kernel, self.writer
        outer, inner = self._ordered(kernel.outer), self._ordered(kernel.inner)
        shared = shared_prefix([self._count(loop) for loop in outer])
        tasks = math.prod(self._count(loop) for loop in outer[:shared])
        parts = worthwhile_parts(_cycles(kernel, self.vector), tasks)
        shared = shared if parts > 1 else 0

        with self._tasks(outer[:shared]), self._loops(outer[shared:]):
            for reductions in passes_of(kernel):
                self._reduce(reductions, inner)
            if stores := inner_stores(kernel):
                with self._loops(inner):
                    writer.stores(stores)
            writer.stores(outer_stores(kernel))
        return parts

    @contextmanager
    def _tasks(self, loops: Sequence[int]) -> Iterator[None]:
        if not loops:
            yield
            return
        counts = [self._count(loop) for loop in loops]
        plain = len(loops) == 1 and self.vector not in loops
        task = self.writer.counters[loops[0]] if plain else "task"
        with self.writer.block(f"for {task} in share(team, {math.prod(counts)})", *loops):
            for loop, digit in zip(loops, digits_of_task(counts), strict=True):
                if not plain:
                    step = f" * {self.width}" * (loop == self.vector and digit != "0")
                    self.writer.line(f"{self.writer.counters[loop]} = {digit}{step}")
                self._enter(loop)
            yield

    @contextmanager
    def _loops(self, loops: Sequence[int]) -> Iterator[None]:
        with ExitStack() as stack:
            for loop in loops:
                counter, size = self.writer.counters[loop], self.kernel.sizes[loop]
                steps = f"0, {size}, {self.width}" if loop == self.vector else size
                once = self._count(loop) == 1
                stack.enter_context(
                    self.writer.block("" if once else f"for {counter} in range({steps})", loop)
                )
                if once:
                    self.writer.line(f"{counter} = 0")
                self._enter(loop)
            yield

    def _enter(self, loop: int) -> None:
        if loop == self.vector:
            counter, size = self.writer.counters[loop], self.kernel.sizes[loop]
            self.writer.line(f"lanes = span({counter}, {size}, {self.width})")

    def _reduce(self, reductions: dict[ValueId, Reduction], inner: Sequence[int]) -> None:
        writer = self.writer
        across_lanes = self.vector in inner
        width = "" if self.vector is None else f", {self.width}"
        totals = {value: writer.variable() for value in reductions}
        neutral = {
            n: number(neutral_element(r.function, r.dtype), r.dtype) for n, r in reductions.items()
        }
        for n, reduction in reductions.items():
            writer.line(
                f"{totals[n]} = constant({element_name(reduction.dtype)}, {neutral[n]}{width})"
            )
        with self._loops(inner):
            for n, reduction in reductions.items():
                term = writer.value(reduction.operand)
                if (
                    across_lanes
                    and self.vector is not None
                    and self.kernel.sizes[self.vector] % self.width
                ):
                    term = f"only({term}, lanes, {neutral[n]})"
                writer.line(f"{totals[n]} = {applied(reduction.function, totals[n], term)}")
        for n, reduction in reductions.items():
            writer.define(
                n, f"{_FOLDS[reduction.function]}({totals[n]})" if across_lanes else totals[n]
            )
