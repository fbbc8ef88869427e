"""Prints a function of the loop IR as C."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dslc.ir.types import DType
from dslc.sizes import Size, ceil_div
from dslc.targets.c.sizes import c_index, c_size
from dslc.targets.c.types import Type, c_type
from dslc.targets.c.values import expression, lanes_argument, type_of, write
from dslc.targets.cpu import loops as ir
from dslc.targets.cpu.indices import Counter
from dslc.targets.cpu.machine import Machine
from dslc.targets.infix import infix
from dslc.targets.source import LINE_LENGTH, filled_lines, wrapped

ALIGNMENT = 64  # of scratch, in bytes
INDENT = "    "

_Assignment = ir.Assign | ir.SetCounter | ir.ReadCounter | ir.Span


@dataclass(frozen=True)
class CFunction:
    """`static void name(buffers..., sizes..., Team team)`, to be called for each part of a team."""

    text: str
    sizes: tuple[str, ...]
    tasks: Size  # the most parts that have work
    cycles: Size  # a rough time on one thread
    scratch_bytes: Size  # for each thread


def c_function(function: ir.Function, name: str, machine: Machine) -> CFunction:
    body = ["if (team.part > 0) return;"] * (function.tasks == 1)
    scratch_bytes = 0
    for buffer, count in function.scratch.items():
        kind, place = c_type(buffer.dtype), "team.scratch"
        if scratch_bytes != 0:
            place = f"({kind} *)({infix('(char *)team.scratch', '+', c_size(scratch_bytes))})"
        body.append(f"{kind} *{buffer.name} = {place};")
        scratch_bytes += ceil_div(count * buffer.dtype.itemsize, ALIGNMENT) * ALIGNMENT
    body += _Printer(machine).block(function.body, frozenset())

    written = {*_written(function.body)}
    parameters = [
        f"{'const ' * (buffer not in written)}{c_type(buffer.dtype)} *{buffer.name}"
        for buffer in function.buffers
    ]
    parameters += [*(f"ptrdiff_t {size}" for size in function.sizes), "Team team"]
    names = [*(buffer.name for buffer in function.buffers), *function.sizes]
    body[:0] = [f"(void){each};" for each in names if not _mentions(body, each)]
    body = [part for line in body for part in wrapped(INDENT + line, only_in_brackets=False)]
    text = "\n".join([*_signature(name, parameters), "{", *body, "}", ""])
    return CFunction(text, function.sizes, function.tasks, function.cycles, scratch_bytes)


def _signature(name: str, parameters: Sequence[str]) -> list[str]:
    whole = f"static void {name}({', '.join(parameters)})"
    if len(whole) <= LINE_LENGTH:
        return [whole]
    *lines, last = filled_lines(parameters, LINE_LENGTH)
    return [f"static void {name}(", *lines, last.removesuffix(",") + ")"]


def _written(statements: Sequence[ir.Statement]) -> Iterator[ir.Buffer]:
    for statement in statements:
        if isinstance(statement, ir.Write):
            yield statement.access.buffer
        elif isinstance(statement, ir.For | ir.ParallelFor | ir.If):
            yield from _written(statement.body)


def _mentions(lines: Sequence[str], name: str) -> bool:
    return bool(re.search(rf"\b{name}\b", "\n".join(lines)))


class _Printer:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def block(self, statements: Sequence[ir.Statement], declared: frozenset[str]) -> list[str]:
        """A variable that nothing reads is left out, since compilers warn of it."""
        printed: list[tuple[str | None, list[str]]] = []  # each with the name that it declares
        for statement in statements:
            if not isinstance(statement, _Assignment):
                printed.append((None, self._statement(statement, declared)))
                continue
            kind, name, value = _assignment(statement)
            is_new, declared = name not in declared, declared | {name}
            printed.append((name if is_new else None, [f"{kind} " * is_new + f"{name} = {value};"]))
        lines: list[str] = []
        for declares, own in reversed(printed):
            if declares is None or _mentions(lines, declares):
                lines[:0] = own
        return lines

    def _statement(self, statement: ir.Statement, declared: frozenset[str]) -> list[str]:
        def nested(header: str, body: Sequence[ir.Statement]) -> list[str]:
            lines = [INDENT + line for line in self.block(body, declared)]
            return [header, *lines] if len(lines) == 1 else [f"{header} {{", *lines, "}"]

        match statement:
            case ir.Write(access, value):
                return [f"{write(access, value)};"]
            case ir.Bitcast(buffer, whole):
                return [f"const {c_type(buffer.dtype)} *{buffer.name} = bitcast({whole.name});"]
            case ir.For(Counter(i), start, stop, step, body, unrolled):
                advance = f"{i}++" if step == 1 else f"{i} += {step}"
                bounds = f"{i} = {c_index(start)}; {i} < {c_index(stop)}"
                return nested("UNROLLED " * unrolled + f"for (ptrdiff_t {bounds}; {advance})", body)
            case ir.ParallelFor(Counter(i), count, body):
                return nested(f"SHARED_FOR({i}, {c_size(count)}, team)", body)
            case ir.If(test, body):
                return nested(f"if ({c_index(test)})", body)
            case ir.Pack(panel, offset, source, lanes, depth):
                routine = self._routine("pack", 1, lanes.width, panel.dtype, source)
                arguments = f"&{panel.name}[{c_index(offset)}], {_operand(source)}"
                counts = f"{c_size(source.stride)}, {lanes_argument(lanes)}, {c_index(depth)}"
                return [f"{routine}({arguments}, {counts});"]
            case ir.Tile(dtype, rows, lanes):
                return [f"{self._routine('tile', rows, lanes.width, dtype)} sums = {{0}};"]
            case ir.Multiply(tile, left, right, depth, rows):
                shape = tile.rows, tile.lanes.width, tile.dtype
                operands = f"{_operand(left)}, {c_size(left.stride)}, {_operand(right)}"
                counts = f"{c_size(rows)}, {lanes_argument(tile.lanes)}, {c_index(depth)}"
                routine = self._routine("multiply", *shape, left, right)
                routine += f"_by_{tile.dot}" * bool(tile.dot)
                return [f"{routine}(&sums, {operands}, {counts});"]
            case ir.Spill(ir.Tile(dtype, rows, lanes), buffer):
                return [
                    f"{c_type(dtype)} {buffer.name}[{rows} * {lanes.width}];",
                    f"{self._routine('spill', rows, lanes.width, dtype)}({buffer.name}, &sums);",
                ]
            case ir.Unload(ir.Tile(dtype, rows, lanes), target, adds):
                routine = self._routine("unload", rows, lanes.width, dtype)
                return [f"{routine}({_operand(target)}, &sums, {str(adds).lower()});"]
            case ir.Clear(ir.Buffer(name), count):
                return [f"memset({name}, 0, {count} * sizeof *{name});"]
            case ir.Prefetch(ir.Access(buffer, offset, lanes), rows, stride):
                size = buffer.dtype.itemsize
                extent = f"{rows}, {c_size(stride * size)}, {lanes.width * size if lanes else size}"
                return [f"prefetch(&{buffer.name}[{c_index(offset)}], {extent});"]
        raise AssertionError(statement)

    def _routine(self, name: str, rows: int, width: int, dtype: DType, *sources: ir.Operand) -> str:
        """A row of a tile is cut into registers. Its name says how, and what is cast on the way."""
        register = Type(dtype, math.gcd(width, self.machine.lanes(dtype.itemsize)))
        elements = [Type(source.buffer.dtype) for source in sources]
        casts = any(element.dtype != dtype for element in elements)
        return f"{name}_{rows}x{width}_{register}" + "".join(f"_from_{x}" for x in elements) * casts


def _assignment(statement: _Assignment) -> tuple[str, str, str]:
    """The type, the name and the value."""
    match statement:
        case ir.Assign(variable, value):
            return type_of(variable).declaration, variable.name, expression(value, variable.width)
        case ir.SetCounter(counter, index):
            return "ptrdiff_t", counter.name, c_index(index)
        case ir.ReadCounter(counter, value):
            return "ptrdiff_t", counter.name, expression(value)
        case ir.Span(lanes, start, size):
            return "Lanes", lanes.name, f"span({c_index(start)}, {c_size(size)}, {lanes.width})"


def _operand(operand: ir.Operand) -> str:
    return f"&{operand.buffer.name}[{c_index(operand.offset)}], {c_size(operand.step)}"
