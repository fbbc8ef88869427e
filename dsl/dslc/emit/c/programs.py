"""Prints model.c: the kernels, and then each function, which calls them from top to bottom."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from dslc.emit.c import syntax
from dslc.emit.c.interface import Function, Interface, members_of
from dslc.emit.c.signatures import condition, memory_macro, parameters
from dslc.emit.c.syntax import INDENT, Code
from dslc.emit.c.workspace import plan_workspace, stride
from dslc.emit.naming import buffer_words, heading_of, kernel_kind
from dslc.ir.origin import Origin, in_common
from dslc.kernels.kernel import Kernel
from dslc.kernels.program import (
    Argument,
    Instruction,
    Launch,
    Loop,
    Program,
    Repeat,
    member_index,
    places_in,
)
from dslc.passes.memory_planning import Place
from dslc.sizes import Size, Variant, at_most, estimate, symbol
from dslc.targets.c import CFunction, CNames, CTarget, c_comment, c_size, c_type
from dslc.targets.formula import describe
from dslc.targets.infix import infix
from dslc.targets.naming import parameter_names
from dslc_runtime import names
from dslc_runtime.cpu.kernel import CYCLES_PER_PART
from dslc_runtime.cpu.launcher import CYCLES_PER_THREAD
from dslc_runtime.engine import Array
from dslc_runtime.execution.state import ALIGNMENT
from dslc_runtime.plan import IndexLimit, Tensor

LARGEST_COMPILED_CONSTANT = 64  # values, in a model whose weights are all constants


@dataclass(frozen=True)
class Memory:
    """What one variant of a function needs."""

    buffers: Size
    for_each_thread: Size


class ModelPrinter:
    """Making one adds to the interface's weights those that the programs hold as constants."""

    def __init__(self, interface: Interface, target: CTarget) -> None:
        self._interface, self._target = interface, target
        functions = interface.distinct_functions
        self._reserved = [*interface.reserved, *interface.functions["predict"].sizes]
        self._reserved += [name for each in functions for name in parameters(interface, each)]
        programs = [variant.value for each in functions for variant in each.variants]
        self.kernels: dict[Kernel, CFunction] = {}
        self._definitions: list[str] = []
        self._kernel_names: dict[Kernel, tuple[str, str]] = {}  # and the words for its layer
        self._constants: dict[str, Array] = {}  # by their identifiers
        self._pointers: dict[object, str] = {}  # to constants, by their contents
        self.constant_weights: dict[str, Array] = {}
        self.memory: dict[Variant[Program], Memory] = {}

        self._globals = CNames(self._reserved)
        self._name_kernels(programs)
        self._place_constants(functions)
        self._functions = [self._function(each) for each in functions]

    def source(self) -> str:
        includes = ['#include "model.h"', '#include "vectors.h"']
        includes += ['#include "constants.h"'] * bool(self._constants)
        includes += [f"typedef {self._interface.named('team')} Threads;", '#include "launch.h"']
        title = (
            "/* The model's kernels, and below them the functions of model.h, which call them. */"
        )
        return (
            "\n\n".join(["\n".join([title, *includes]), *self._definitions, *self._functions])
            + "\n"
        )

    def constants_header(self) -> str | None:
        definitions = [
            syntax.initializer(
                x.reshape(-1), f"static const {c_type(x.dtype)} {name}[{max(1, x.size)}] = "
            )
            for name, x in self._constants.items()
        ]
        title = "/* What model.c reads and never learns, such as the scaling of its inputs. */"
        return "\n".join([title, *(f"{x};" for x in definitions)]) + "\n" if definitions else None

    def useful_threads(self, function: Function) -> int:
        """With more, moving data between cores would cost more than it saves."""
        cycles = [
            estimate(self.kernels[x.kernel].cycles) for x in function.variants[0].value.launches
        ]
        return max(1, sum(cycles) // max(1, len(cycles)) // CYCLES_PER_THREAD)

    def _global_name(self, words: str) -> str:
        self._reserved.append(self._globals.fresh(words, "layer"))
        return self._reserved[-1]

    def _name_kernels(self, programs: Sequence[Program]) -> None:
        """Equal kernels are printed once, and named for what their uses have in common."""
        uses: dict[Kernel, list[Origin]] = defaultdict(list)
        for launch in (launch for program in programs for launch in program.launches):
            uses[launch.kernel].append(launch.origin)
        for kernel, origins in uses.items():
            words = in_common(origins).words
            self._kernel_names[kernel] = self._global_name(f"{words} {kernel_kind(kernel)}"), words

    def _place_constants(self, functions: Sequence[Function]) -> None:
        loadable: dict[object, tuple[str, Array]] = {}
        for function in functions:
            programs = (variant.value for variant in function.variants)
            for place in (place for each in programs for place in places_in(each.steps)):
                values = _constant_values(place, function)
                if values is None or (key := _identity(values)) in self._pointers:
                    continue
                if not self._interface.weights and values.size > LARGEST_COMPILED_CONSTANT:
                    loadable.setdefault(key, (f"@{len(loadable)}:{place.name}", values))
                else:
                    name = self._pointers[key] = self._global_name(_constant_words(place))
                    self._constants[name] = values
        self.constant_weights = dict(loadable.values())
        tensors = {name: Tensor(x.shape, x.dtype.name) for name, x in loadable.values()}
        members = members_of(tensors, lambda name: name.partition(":")[2] or "constant")
        self._interface.weights |= members
        for key, (name, _) in loadable.items():
            self._pointers[key] = f"weights->{members[name].identifier}"

    def _function(self, function: Function) -> str:
        interface = self._interface
        name, declared = interface.named(function.name), parameters(interface, function)
        if len(function.variants) == 1:
            return self._variant(
                f"{interface.named('status')} {name}", function, *function.variants
            )
        parts, lines = [], []
        for variant in function.variants:
            own = self._global_name(f"{function.name} variant")
            parts.append(
                self._variant(f"static {interface.named('status')} {own}", function, variant)
            )
            lines.append(f"{INDENT}if ({condition(function, variant)})")
            lines.append(syntax.call(f"return {own}", list(declared), indent=2 * INDENT))
        head = syntax.call(f"{interface.named('status')} {name}", list(declared.values()), " {")
        ending = f"{INDENT}return {interface.macro('bad_size')};\n}}"
        return "\n\n".join([*parts, "\n".join([head, *lines, ending])])

    def _variant(self, head: str, function: Function, variant: Variant[Program]) -> str:
        """Each buffer is declared, with its shape, just above the first step that uses it."""
        interface, program = self._interface, variant.value
        workspace, identifiers = plan_workspace(program), CNames(self._reserved)
        pointers: dict[Place, str] = {}
        body: list[str] = []
        for heading, steps in groupby(program.steps, heading_of):
            body += ["", *[INDENT + c_comment(heading)] * bool(heading)]
            for step in steps:
                for place in (place for place in places_in([step]) if place not in pointers):
                    if place.kind != "temporary" and place.count is None:
                        pointers[place] = self._pointer(place, place.name, function)
                        continue
                    words, fallback = buffer_words(place)
                    copies = place.copies or (step.copies if isinstance(step, Repeat) else None)
                    name = identifiers.fresh(
                        copies.unnumbered(words) if copies else words, fallback
                    )
                    pointers[place] = name
                    if place.kind == "temporary":
                        body += _temporary(name, place, workspace.offsets[place])
                    else:
                        body.append(self._list(name, place, function))
                body += self._steps([step], pointers, 0, INDENT)

        memory = self.memory[variant] = Memory(workspace.bytes, self._scratch(program))
        fits = condition(function, variant)
        needed = memory_macro(interface, function, "thread_count(team)")
        crew = ["team", "memory", c_size(memory.buffers), c_size(memory.for_each_thread)]
        lines = [
            *[f"{INDENT}if (!({fits})) return {interface.macro('bad_size')};"]
            * (len(function.variants) == 1 and bool(function.guards(variant))),
            f"{INDENT}if (memory_bytes < {needed})",
            f"{2 * INDENT}return {interface.macro('short_of_memory')};",
            *(line for limit in function.index_limits for line in self._check(limit, function)),
            syntax.call("Crew crew = crew_of", crew, indent=INDENT),
            *body,
            f"{INDENT}wait_for_all(&crew);",
            f"{INDENT}return {interface.macro('ok')};",
        ]
        declared = parameters(interface, function)
        used = set(re.findall(r"(?<![>.])\b\w+", re.sub(r"/\*.*?\*/", "", "\n".join(lines))))
        unused = ", ".join(f"(void){name}" for name in declared if name not in used)
        if names.ROWS in used - declared.keys():
            lines.insert(0, f"{INDENT}const ptrdiff_t {names.ROWS} = 1;")
        head = syntax.call(head, list(declared.values()), " {")
        return "\n".join([head, *[f"{INDENT}{unused};"] * bool(unused), *lines, "}"])

    def _scratch(self, program: Program) -> Size:
        """Enough for any of its kernels, with room to align it."""
        largest: list[Size] = []
        for size in {self.kernels[x.kernel].scratch_bytes: None for x in program.launches}:
            if not any(at_most(size, other) for other in largest):
                largest = [*(other for other in largest if not at_most(other, size)), size]
        return 0 if sum(largest) == 0 else sum(largest) + ALIGNMENT

    def _check(self, limit: IndexLimit, function: Function) -> Iterator[str]:
        """Kernels trust their indices."""
        if (given := function.inputs.get(limit.entry)) is None:
            return
        shape, start = given.type.shape, 0
        if limit.row is not None:
            shape = shape[1:]
            start = limit.row * math.prod(shape)
        count, place = math.prod(shape), "i"
        if (columns := limit.columns) is not None:
            count, width = shape[0] * len(columns), math.prod(shape[1:])
            place = f"i / {len(columns)} * ({c_size(width)}) + positions[i % {len(columns)}]"
        if count == 0:
            return
        place += f" + {c_size(start)}" * (start != 0)
        growth = (times * math.prod(symbol(x, 2) for x in sizes) for times, sizes in limit.growth)
        end = limit.limit + sum(growth)
        bounds = f"{c_size(-end if limit.from_end else 0)}, {c_size(end)}"
        yield f"{INDENT}for (ptrdiff_t i = 0; i < {c_size(count)}; i++) {{"
        if columns is not None:
            yield syntax.initializer(columns, "static const int positions[] = ", 2 * INDENT) + ";"
        refusal = f"return {self._interface.macro('bad_index')};"
        yield f"{2 * INDENT}if (!within({given.identifier}[{place}], {bounds})) {refusal}"
        yield f"{INDENT}}}"

    def _list(self, name: str, place: Place, function: Function) -> str:
        """Of the tensors that the copies of a repeated block have for one purpose."""
        assert place.copies and place.count
        members = [
            Code(
                self._pointer(place, place.copies.named(place.name, copy), function)
                + f" + {copy * place.type.size}" * (place.values is not None)
            )
            for copy in range(place.count)
        ]
        is_fixed = place.kind == "input" and function.kind in ("predict", "evaluate")
        kind = "const " * (is_fixed or place.kind == "constant") + c_type(place.type.dtype)
        return syntax.initializer(members, f"{kind} *const {name}[] = ", INDENT) + ";"

    def _pointer(self, place: Place, name: str, function: Function) -> str:
        interface = self._interface
        if (values := _constant_values(place, function)) is not None:
            return self._pointers[_identity(values)]
        own = {names.data(function.split, n): x.identifier for n, x in function.inputs.items()}
        own |= {**function.outputs, names.FIRST_ROW: "&first_row"}
        if name in own:
            return own[name]
        structs = {
            "weights->": (interface.weights, name),
            "gradients->": (interface.weights, name.removeprefix(names.gradient(""))),
            "training->": (interface.state, name),
            "training->optimizer.": (interface.moments, name),
        }
        struct, member = next((key, x[own]) for key, (x, own) in structs.items() if own in x)
        return "&" * (not member.tensor.shape) + struct + member.identifier

    def _steps(
        self, steps: Sequence[Instruction], pointers: dict[Place, str], depth: int, indent: str
    ) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Loop | Repeat):
                is_scan = isinstance(step, Loop)
                n = f"t{depth}" if is_scan else "copy"
                length = c_size(step.length if isinstance(step, Loop) else step.copies.count)
                counts = f"{length}; {n}-- > 0;" if step.reverse else f"0; {n} < {length}; {n}++"
                yield f"{indent}for (ptrdiff_t {n} = {counts}) {{"
                yield from self._steps(step.steps, pointers, depth + is_scan, indent + INDENT)
                yield f"{indent}}}"
                continue
            assert isinstance(step, Launch), "one process runs it, and this target merges nothing"
            kernel = self._kernel(step, pointers)
            is_shared = (
                estimate(kernel.tasks) > 1 and estimate(kernel.cycles) >= 2 * CYCLES_PER_PART
            )
            arguments = [_sliced(pointers[x.place], x) for x in step.arguments]
            arguments += [*kernel.sizes, "shared(&crew)" if is_shared else "solo(&crew)"]
            yield syntax.call(self._kernel_names[step.kernel][0], arguments, indent=indent)

    def _kernel(self, launch: Launch, pointers: dict[Place, str]) -> CFunction:
        """Its buffers have the names of their first use."""
        if launch.kernel not in self.kernels:
            name, words = self._kernel_names[launch.kernel]
            names = [re.findall(r"\w+", pointers[x.place])[-1] for x in launch.arguments]
            fresh = CNames().fresh
            buffers = [fresh(each, "buffer") for each in parameter_names(names)]
            shapes = [x.place.type.shape[len(x.slices) :] for x in launch.arguments]
            made = self.kernels[launch.kernel] = self._target.function(launch.kernel, name, buffers)
            summary = c_comment(describe(launch.kernel, words, buffers, shapes))
            self._definitions.append(f"{summary}\n{made.text.rstrip()}")
        return self.kernels[launch.kernel]


def _constant_values(place: Place, function: Function) -> Array | None:
    return function.scalings.get(place.name) if place.kind == "input" else place.values


def _constant_words(place: Place) -> str:
    if place.kind == "input":
        kind, _, entry = place.name.partition(":")
        return f"{entry} {kind}"
    return f"{place.name} constant"


def _identity(values: Array) -> object:
    flat = np.ascontiguousarray(values).reshape(-1)
    return flat.dtype.name, hashlib.sha256(flat.view(np.uint8).data).digest()


def _temporary(name: str, place: Place, offset: Size) -> list[str]:
    kind, shape = (
        c_type(place.type.dtype),
        f" /* {list(place.type.shape)} */" * bool(place.type.shape),
    )
    if place.count is None:
        return [f"{INDENT}{kind} *{name} = at(memory, {c_size(offset)});{shape}"]
    own_offset = f"{c_size(offset)} + {_times('copy', stride(place))}"
    return [
        f"{INDENT}{kind} *{name}[{place.count}];{shape}",
        f"{INDENT}for (ptrdiff_t copy = 0; copy < {place.count}; copy++)",
        f"{2 * INDENT}{name}[copy] = at(memory, {own_offset});",
    ]


def _times(counter: str, size: Size) -> str:
    return counter if size == 1 else infix(counter, "*", c_size(size))


def _sliced(pointer: str, argument: Argument) -> str:
    pointer += f"[{member_index(argument)}]" if argument.member else ""
    size = argument.place.type.size
    for depth, length in argument.slices:
        size //= length
        pointer += f" + {_times(f't{depth}', size)}"
    return pointer
