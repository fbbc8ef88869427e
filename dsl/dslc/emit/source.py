"""Prints programs as two modules: `model.py`, which launches the kernels in `kernels.py`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from dslc.emit.naming import buffer_words, heading_of, kernel_kind
from dslc.ir.origin import Origin, in_common
from dslc.ir.primitives.collective import AllReduce
from dslc.ir.primitives.repeat import Copies
from dslc.kernels.kernel import Kernel
from dslc.kernels.program import (
    Argument,
    Communicate,
    Compound,
    CompoundKernel,
    Instruction,
    Launch,
    Loop,
    Program,
    Repeat,
    flatten,
    lifetimes,
    member_index,
    places_in,
)
from dslc.kernels.sizing import size_parameters
from dslc.passes.memory_planning import Place
from dslc.sizes import Variant
from dslc.targets.formula import describe
from dslc.targets.identifiers import Identifiers
from dslc.targets.source import LINE_LENGTH, Block, call_lines, printable
from dslc.targets.target import Target
from dslc_runtime.engine import Array

CONSTANTS_FILE = "constants.safetensors"

_MODEL = '''"""The model's programs. Each calls kernels in order, on buffers named as it goes.

An engine calls a program once for each set of sizes, to record it, and replays the record. To run
one a kernel at a time, as in a debugger, pass its name and sizes to `engine().run_unrecorded`.
"""

from pathlib import Path

import kernels
from {engine_module} import {engine_class}
from dslc_runtime import cluster
from dslc_runtime.execution.program import loader, read_constants


{functions}

# The functions of each program, with the sizes that one is for if that is not all.
PROGRAMS = {{
{table}}}


def engine(threads=None):
    constants = read_constants(Path(__file__).with_name("{constants}"))
    return {engine_class}(loader(PROGRAMS, constants), threads)
'''
_KERNELS = '''"""The model's kernels. One is compiled again when its code changes."""

{imports}

{definitions}'''
_MODEL_NAMES = ("kernels", "memory", "cluster", "engine", "Path", "loader", "PROGRAMS", "min")


@dataclass(frozen=True)
class Sources:
    model: str
    kernels: str
    constants: dict[str, Array]


def print_sources(programs: Mapping[str, Sequence[Variant[Program]]], target: Target) -> Sources:
    printer = _Printer(target, [each.value for some in programs.values() for each in some])
    engine_module, _, engine_class = target.engine.rpartition(".")
    names = Identifiers([*_MODEL_NAMES, engine_class, "read_constants"])
    functions, table = [], ""
    for name, variants in programs.items():
        entries = []
        for variant in variants:
            function = names.fresh(name, "program")
            functions.append(printer.program(function, variant.value))
            entries.append(f"({function}, {_condition(variant)})" if variant.guards else function)
        table += f"    {name!r}: [{', '.join(entries)}],\n"
    model = _MODEL.format(
        engine_module=engine_module,
        engine_class=engine_class,
        functions="\n\n".join(functions),
        table=table,
        constants=CONSTANTS_FILE,
    )
    if "cluster.all_" not in model:
        model = model.replace("from dslc_runtime import cluster\n", "")
    definitions = "\n\n".join(printer.definitions)
    kernels = _KERNELS.format(imports=target.imports(definitions), definitions=definitions)
    return Sources(model, kernels, dict(printer.constants.values()))


def _condition(variant: Variant[Program]) -> str:
    sizes = sorted(set[str]().union(*(guard.names for guard in variant.guards)))
    return f"lambda {', '.join(sizes)}: {' and '.join(map(str, variant.guards))}"


class _Printer:
    def __init__(self, target: Target, programs: Iterable[Program]) -> None:
        self.target = target
        self._uses: dict[Kernel | CompoundKernel, list[Origin]] = defaultdict(list)
        for step in (step for program in programs for step in flatten(program.steps)):
            if not isinstance(step, Communicate):
                self._uses[step.kernel].append(step.origin)
        self.definitions: list[str] = []
        self.constants: dict[int, tuple[str, Array]] = {}  # by the array's identity
        self._kernels: dict[Kernel | CompoundKernel, str] = {}
        self._kernel_names = Identifiers(target.reserved)
        self._buffers: dict[Place, str] = {}
        self._lifetimes: dict[Place, tuple[int, int]] = {}

    def program(self, name: str, program: Program) -> str:
        """Each buffer is declared, with its shape, just above the first step that uses it."""
        function = Block(f"def {name}({', '.join(['memory', *program.sizes])})")
        names = Identifiers([*_MODEL_NAMES, *program.sizes, "copy"])
        self._buffers, self._lifetimes = {}, lifetimes(program)

        def declare(places: Iterable[Place], copies: Copies | None = None) -> None:
            for place in (place for place in places if place not in self._buffers):
                words, fallback = buffer_words(place)
                words = each.unnumbered(words) if (each := place.copies or copies) else words
                buffer = self._buffers[place] = names.fresh(words, fallback)
                function.lines += self._declared(buffer, place, program)

        for heading, steps in groupby(program.steps, heading_of):
            function.lines += [""] * bool(function.lines) + [f"# {heading}"] * bool(heading)
            for step in steps:
                declare(places_in([step]), step.copies if isinstance(step, Repeat) else None)
                self._steps((step,), function, 0)
        declare(program.outputs)
        function.lines = function.lines or ["pass"]
        return "".join(line.rstrip() + "\n" for line in function.render())

    def _declared(self, buffer: str, place: Place, program: Program) -> list[str]:
        method, *arguments = self._declaration(place, program)
        if place.count is None or place.values is not None:
            return call_lines(f"{buffer} = memory.{method}", arguments, indent=4)
        each = call_lines(f"memory.{method}", arguments, indent=8)
        loop = f"for {'_' if place.kind == 'temporary' else 'copy'} in range({place.count})"
        if len(line := f"{buffer} = [{' '.join(each)} {loop}]") <= LINE_LENGTH - 4:
            return [line]
        return [f"{buffer} = [", *(f"    {line}" for line in [*each, loop]), "]"]

    def _declaration(self, place: Place, program: Program) -> list[str]:
        """The method of `memory`, and its arguments."""
        described = [repr(place.type.dtype.name), str(place.type.shape)]
        if place.values is not None:
            fresh = f"constant{len(self.constants)}", place.values
            return ["constant", repr(self.constants.setdefault(id(place.values), fresh)[0])]
        if place.kind == "temporary":
            return ["temporary", *described, f"live={self._lifetimes[place]}"]
        name = _name_in_copy(place.name, place.copies) if place.copies else repr(place.name)
        if place.kind == "output":
            return ["output", name, *described]
        any_rows = ["any_rows=True"] * (place.name in program.any_rows)
        return ["state", name, *described, *any_rows]

    def _steps(
        self, steps: tuple[Instruction, ...], block: Block, depth: int, copies: Copies | None = None
    ) -> None:
        for step in steps:
            if isinstance(step, Repeat):
                times = f"range({step.copies.count})"
                loop = Block(f"for copy in {f'reversed({times})' if step.reverse else times}")
                block.lines.append(loop)
                self._steps(step.steps, loop, depth, step.copies)
            elif isinstance(step, Loop):
                times = f"range({step.length})"
                loop = Block(f"for t{depth} in {f'reversed({times})' if step.reverse else times}")
                block.lines.append(loop)
                loop.lines += [] if step.steps else ["pass"]
                self._steps(step.steps, loop, depth + 1, copies)
            elif isinstance(step, Communicate):
                block.lines.append(self._communicate(step))
            else:
                arguments = [*map(self._argument, step.arguments)]
                arguments += size_parameters(step.kernel) if isinstance(step, Launch) else []
                arguments += [f"layers={_layers(step.layers, copies)}"] * bool(step.layers)
                function = f"kernels.{self._kernel(step)}"
                block.lines += call_lines(
                    function, arguments, indent=4 * (depth + 1 + bool(copies))
                )

    def _communicate(self, step: Communicate) -> str:
        buffers = f"{self._argument(step.source)}, {self._argument(step.result)}"
        if isinstance(step.op, AllReduce):
            return f"memory.on_host(cluster.all_reduce, {buffers}, {step.op.function!r})"
        return f"memory.on_host(cluster.all_gather, {buffers})"

    def _argument(self, argument: Argument) -> str:
        text, shape = self._buffers[argument.place], argument.place.type.shape
        text += f"[{member_index(argument)}]" if argument.member else ""
        if not argument.slices:
            return text
        lengths = tuple(length for _, length in argument.slices)
        if shape[: len(lengths)] != lengths or len(shape) == len(lengths):
            text += f".reshape({', '.join(map(str, lengths))}, -1)"
        return f"{text}[{', '.join(f't{depth}' for depth, _ in argument.slices)}]"

    def _kernel(self, launch: Launch | Compound) -> str:
        """Equal kernels are printed once. Their buffers have the names of their first use."""
        if launch.kernel not in self._kernels:
            if isinstance(launch, Compound):
                kind, write = launch.kernel.kind, launch.kernel.source
            else:
                kind = kernel_kind(launch.kernel)
                write = partial(self.target.kernel_source, launch.kernel)
            words = in_common(self._uses[launch.kernel]).words
            name = self._kernel_names.fresh(f"{words} {kind}", "layer")
            sizes = size_parameters(launch.kernel) if isinstance(launch, Launch) else []
            parameters = Identifiers([*self.target.reserved, *sizes])
            buffers = [parameters.fresh(self._buffers[x.place], "buffer") for x in launch.arguments]
            shapes = [x.place.type.shape[len(x.slices) :] for x in launch.arguments]
            if isinstance(launch, Launch):
                comment = describe(launch.kernel, words, buffers, shapes)
            else:
                comment = ", ".join(f"{x} {list(y)}" for x, y in zip(buffers, shapes, strict=True))
            self.definitions.append(f"# {printable(comment)}\n{write(name, buffers)}")
            self._kernels[launch.kernel] = name
        return self._kernels[launch.kernel]


def _name_in_copy(name: str, copies: Copies) -> str:
    """An f-string, in which the user's own braces stay text."""
    before, after = (x.replace("{", "{{").replace("}", "}}") for x in copies.around(name))
    number = f"copy + {copies.first}" if copies.first else "copy"
    return "f" + repr(f"{before}{{{number}}}{after}")


def _layers(layers: Sequence[str], copies: Copies | None) -> str:
    each = [_name_in_copy(x, copies) if copies and copies.owns(x) else repr(x) for x in layers]
    return f"({', '.join(each)}{',' * (len(each) == 1)})"
