"""Every kernel but a tiled product: plain loops, with one of them in vectors."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from dslc.ir.affine import Affine
from dslc.ir.primitives.reduce import neutral_element
from dslc.ir.types import row_major_strides
from dslc.kernels.kernel import Reduction, ValueId
from dslc.kernels.phases import inner_stores, is_scatter, outer_stores, passes_of
from dslc.kernels.sizing import estimated
from dslc.sizes import ceil_div, estimate, lowest_estimate
from dslc.targets.cpu.sharing import Work, digits_of_task, shared_prefix
from dslc.targets.cpu.stashing import worth_keeping
from dslc.targets.cpu.vectorising import choose_vector_loop, choose_width, cycles
from dslc.targets.cpu.writer import Writer, applied
from dslc.targets.writer import element_name, number
from dslc_runtime.cpu.kernel import CYCLES_PER_PART

_FOLDS = {
    "add": "lane_sum",
    "mul": "lane_product",
    "maximum": "lane_maximum",
    "minimum": "lane_minimum",
}
LARGEST_STASH = 16_384  # bytes


def write_rows(writer: Writer) -> Work:
    return _Rows(writer).write()


class _Rows:
    def __init__(self, writer: Writer) -> None:
        self.writer, self.kernel = writer, writer.kernel
        self.typical = estimated(self.kernel)
        writer.vector_loop = self.vector = choose_vector_loop(self.typical)
        writer.width = self.width = choose_width(self.typical, self.vector)

    def _count(self, loop: int) -> int:
        return ceil_div(self.kernel.sizes[loop], self.width if loop == self.vector else 1)

    def _ordered(self, loops: Sequence[int]) -> list[int]:
        if is_scatter(self.kernel):
            return list(loops)
        offsets = [address.offset for address in self.typical.addresses]

        def pace(loop: int) -> tuple[bool, int]:
            return loop != self.vector, sum(abs(offset.coefficient(loop)) for offset in offsets)

        return sorted(loops, key=pace, reverse=True)

    def write(self) -> Work:
        kernel, writer = self.kernel, self.writer
        outer, inner = self._ordered(kernel.outer), self._ordered(kernel.inner)
        time = cycles(self.typical, self.vector)
        may_grow = lowest_estimate(math.prod(kernel.sizes)) < math.prod(self.typical.sizes)
        is_worth_sharing = time >= 2 * CYCLES_PER_PART or may_grow
        shared = shared_prefix([self._count(loop) for loop in outer]) if is_worth_sharing else 0

        stashes = self._reserve_stashes(inner)
        with self._tasks(outer[:shared]), self._loops(outer[shared:]):
            for turn, reductions in enumerate(passes_of(kernel)):
                self._reduce(reductions, inner, stashes[turn])
            if stores := inner_stores(kernel):
                with self._loops(inner):
                    writer.stores(stores)
            writer.stores(outer_stores(kernel))
        return Work(math.prod(map(self._count, outer[:shared])), time)

    def _reserve_stashes(self, inner: Sequence[int]) -> dict[int, dict[ValueId, str]]:
        """For each pass, the values that it keeps, and where."""
        kernel, writer = self.kernel, self.writer
        sizes = tuple(self._count(k) * (self.width if k == self.vector else 1) for k in inner)
        lanes = self.width if self.vector in kernel.outer else 1
        count = math.prod(sizes) * lanes
        offset = Affine.dot(map(Affine.along, inner), row_major_strides(sizes)) * lanes
        stashes: dict[int, dict[ValueId, str]] = defaultdict(dict)
        for value, turn in worth_keeping(kernel).items():
            dtype = kernel.values[value].dtype
            if estimate(count) * dtype.itemsize <= LARGEST_STASH:
                name = writer.variable()
                writer.scratch(name, dtype, count)
                stashes[turn][value] = f"{name}, {offset.format(writer.counters)}"
        return stashes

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
            self.writer.span(loop)

    def _reduce(
        self, reductions: dict[ValueId, Reduction], inner: Sequence[int], stash: dict[ValueId, str]
    ) -> None:
        writer = self.writer
        across_lanes = self.vector in inner
        is_ragged = any(self.kernel.sizes[k] % self.width != 0 for k in inner if k == self.vector)
        totals, neutral = {}, {}
        for n, reduction in reductions.items():
            dtype = reduction.dtype
            totals[n] = writer.variable()
            neutral[n] = number(neutral_element(reduction.function, dtype), dtype)
            writer.line(
                f"{totals[n]} = constant({element_name(dtype)}, {neutral[n]}, {self.width})"
            )
        lanes = {value: ", lanes" * writer.varies_by_lane(value) for value in stash}
        with self._loops(inner):
            for value, place in stash.items():
                writer.line(f"store({place}, {writer.value(value, -1)}{lanes[value]})")
            for n, reduction in reductions.items():
                term = writer.value(reduction.operand)
                term = f"only({term}, lanes, {neutral[n]})" if is_ragged else term
                writer.line(f"{totals[n]} = {applied(reduction.function, totals[n], term)}")
        writer.stashed |= {value: f"load({at}{lanes[value]})" for value, at in stash.items()}
        for n, reduction in reductions.items():
            fold = _FOLDS[reduction.function]
            writer.define(n, f"{fold}({totals[n]})" if across_lanes else totals[n])
