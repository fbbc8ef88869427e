"""Every kernel but a tiled product: plain loops, with one of them in vectors."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from dslc.ir.affine import Affine
from dslc.ir.primitives.reduce import neutral_element
from dslc.ir.types import row_major_strides
from dslc.kernels.kernel import Reduction, Store, ValueId
from dslc.kernels.phases import inner_stores, is_scatter, outer_stores, passes_of
from dslc.kernels.sizing import estimated
from dslc.sizes import ceil_div, estimate, lowest_estimate
from dslc.targets.cpu import loops as ir
from dslc.targets.cpu.indices import Index
from dslc.targets.cpu.machine import Machine
from dslc.targets.cpu.sharing import Work, shared_prefix, unravel
from dslc.targets.cpu.stashing import stores_that_keep, worth_keeping
from dslc.targets.cpu.streaming import prefetch_streams
from dslc.targets.cpu.vectorising import choose_vector_loop, choose_width, cycles
from dslc.targets.cpu.writer import Writer
from dslc.targets.writer import counter_names
from dslc_runtime.cpu.kernel import CYCLES_PER_PART

LARGEST_STASH = 16_384  # bytes

Stash = dict[ValueId, tuple[ir.Buffer, Affine]]  # where one pass leaves values for later ones


def write_rows(writer: Writer, machine: Machine) -> Work:
    return _Rows(writer, machine).write()


class _Rows:
    def __init__(self, writer: Writer, machine: Machine) -> None:
        self.writer, self.kernel, self.machine = writer, writer.kernel, machine
        self.typical = estimated(self.kernel)
        self.names = counter_names(self.kernel)
        writer.vector_loop = self.vector = choose_vector_loop(self.typical, machine)
        self.width = choose_width(self.typical, self.vector, machine)
        if self.vector is not None:
            writer.lanes = writer.lanes_along(self.kernel.sizes[self.vector], self.width)

    def _step(self, loop: int) -> int:
        return self.width if loop == self.vector else 1

    def _count(self, loop: int) -> int:
        return ceil_div(self.kernel.sizes[loop], self._step(loop))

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
        time = cycles(self.typical, self.vector, self.machine)
        may_grow = lowest_estimate(math.prod(kernel.sizes)) < math.prod(self.typical.sizes)
        is_worth_sharing = time >= 2 * CYCLES_PER_PART or may_grow
        shared = shared_prefix([self._count(loop) for loop in outer]) if is_worth_sharing else 0

        early = stores_that_keep(kernel, self.vector)
        stashes = self._reserve_stashes(inner, early)
        with self._tasks(outer[:shared]), self._loops(outer[shared:]):
            for turn, reductions in enumerate(passes_of(kernel)):
                self._reduce(reductions, inner, stashes[turn])
            if stores := [each for each in inner_stores(kernel) if each not in early.values()]:
                with self._loops(inner):
                    writer.stores(stores)
            writer.stores(outer_stores(kernel))
        return Work(math.prod(map(self._count, outer[:shared])), time)

    def _reserve_stashes(
        self, inner: Sequence[int], early: Mapping[ValueId, Store]
    ) -> dict[int, Stash]:
        kernel, writer = self.kernel, self.writer
        sizes = tuple(self._count(k) * self._step(k) for k in inner)
        lanes = self.width if self.vector in kernel.outer else 1
        count = math.prod(sizes) * lanes
        offset = Affine.dot(map(Affine.along, inner), row_major_strides(sizes)) * lanes
        stashes: dict[int, Stash] = defaultdict(dict)
        for value, turn in worth_keeping(kernel).items():
            dtype = kernel.values[value].dtype
            if store := early.get(value):
                stashes[turn][value] = writer.buffers[store.address.buffer], store.address.offset
            elif estimate(count) * dtype.itemsize <= LARGEST_STASH:
                buffer = writer.allocate(writer.name(value, "saved"), dtype, count)
                stashes[turn][value] = buffer, offset
        return stashes

    @contextmanager
    def _tasks(self, loops: Sequence[int]) -> Iterator[None]:
        if not loops:
            yield
            return
        writer, counts = self.writer, [self._count(loop) for loop in loops]
        is_plain = len(loops) == 1 and self.vector not in loops
        name = self.names[loops[0]] if is_plain else "task"
        with writer.tasks(name, math.prod(counts), *loops) as task:
            for loop, count in zip(loops, unravel(task, counts), strict=True):
                self._enter(loop, writer.set_counter(self.names[loop], count * self._step(loop)))
            yield

    @contextmanager
    def _loops(self, loops: Sequence[int]) -> Iterator[None]:
        with ExitStack() as stack:
            for loop in loops:
                size, step = self.kernel.sizes[loop], self._step(loop)
                nest = self.writer.loop(self.names[loop], size, loop, step=step)
                self._enter(loop, stack.enter_context(nest))
            yield

    def _enter(self, loop: int, counter: Index) -> None:
        self.writer.counters[loop] = counter
        if loop == self.vector:
            self.writer.span(self.writer.lanes, counter, self.kernel.sizes[loop])

    def _reduce(
        self, reductions: dict[ValueId, Reduction], inner: Sequence[int], stash: Stash
    ) -> None:
        writer = self.writer
        across_lanes = self.vector in inner
        counts = [self._count(loop) for loop in inner]
        runs_once = all(isinstance(count, int) and count == 1 for count in counts)
        totals, neutral, results = {}, {}, dict[ValueId, ir.Value]()
        for n, reduction in reductions.items():
            dtype = reduction.dtype
            totals[n] = ir.Variable(writer.name(n, "lanes" * across_lanes), dtype, self.width)
            neutral[n] = ir.Constant(neutral_element(reduction.function, dtype), dtype, self.width)
            if not runs_once:
                writer.line(ir.Assign(totals[n], neutral[n]))
        with self._loops(inner):
            prefetch_streams(writer)
            saved = {
                value: ir.Access(buffer, writer.position(offset), writer.lanes_of(value))
                for value, (buffer, offset) in stash.items()
            }
            for value, access in saved.items():
                writer.line(ir.Write(access, writer.value(value, -1)))
            for n, reduction in reductions.items():
                term = writer.value(reduction.operand)
                if across_lanes and not writer.lanes.is_whole:
                    term = ir.Masked(term, writer.lanes, neutral[n])
                if runs_once and term.width == self.width:  # so it needs no accumulator
                    results[n] = ir.Call(reduction.function, (neutral[n], term), reduction.dtype)
                    continue
                if runs_once:
                    writer.line(ir.Assign(totals[n], neutral[n]))
                total = ir.Call(reduction.function, (totals[n], term), reduction.dtype)
                writer.line(ir.Assign(totals[n], total))
        writer.stashed |= saved
        for n, reduction in reductions.items():
            result = results.get(n, totals[n])
            writer.define(n, ir.Fold(reduction.function, result) if across_lanes else result)
