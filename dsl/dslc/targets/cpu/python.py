"""Prints the loop IR as Python, in the vector language that Numba compiles."""

from collections.abc import Iterator, Sequence

from dslc.kernels.kernel import Kernel
from dslc.sizes import Symbolic
from dslc.targets.cpu import loops as ir
from dslc.targets.cpu.indices import format_index as index
from dslc.targets.infix import SIGNS, infix, prefix
from dslc.targets.source import Block, call_lines, wrapped
from dslc.targets.writer import element_name, number

LARGEST_ON_STACK = 1 << 20  # bytes

_PREFIX = {"neg": "-", "logical_not": "~"}
_RENAMED = {"abs": "absolute", "pow": "power"}
_FOLDS = {"add": "sum", "mul": "product"}


def python_function(function: ir.Function, name: str, kernel: Kernel) -> str:
    """Scratch is on the stack, if it is known now to be small."""
    scratch = function.scratch.items()
    on_heap = [
        buffer
        for buffer, count in scratch
        if isinstance(count, Symbolic) or count * buffer.dtype.itemsize > LARGEST_ON_STACK
    ]
    lines: list[str | Block] = []
    for buffer, count in scratch:
        source = "allocate" if buffer in on_heap else "scratch"
        lines.append(f"{buffer.name} = {source}({element_name(buffer.dtype)}, {count})")
    lines += [*map(_statement, function.body), *(f"release({buffer.name})" for buffer in on_heap)]
    text = decorated(function, name, kernel, lines).splitlines()
    return "".join(f"{part}\n" for line in text for part in wrapped(line, only_in_brackets=True))


def decorated(function: ir.Function, name: str, kernel: Kernel, body: list[str | Block]) -> str:
    """A definition, under a decorator that says how much work it is."""
    counts = [f"tasks={function.tasks}", f"cycles={function.cycles}"]
    counts += [f"flops={kernel.flops}", f"bytes_moved={kernel.bytes_moved}"]
    decorator = call_lines("@kernel", counts)
    if function.sizes:
        decorator = call_lines(f"@kernel(lambda {', '.join(function.sizes)}: dict", counts)
        decorator[-1] += ")"
    parameters = [f"{buffer.name}: {element_name(buffer.dtype)}" for buffer in function.buffers]
    parameters += [*(f"{size}: int" for size in function.sizes), "team"]
    definition = Block("\n".join(call_lines(f"def {name}", parameters)), body)
    return "\n".join([*decorator, *definition.render()]) + "\n"


def _statement(statement: ir.Statement) -> str | Block:
    match statement:
        case ir.Assign(variable, value):
            return f"{variable.name} = {_value(value)}"
        case ir.Bitcast(buffer, whole):
            return f"{buffer.name} = bitcast({whole.name}, {element_name(buffer.dtype)})"
        case ir.SetCounter(counter, position):
            return f"{counter.name} = {index(position)}"
        case ir.ReadCounter(counter, value):
            return f"{counter.name} = as_index({_value(value)})"
        case ir.Span(lanes, start, size):
            return f"{lanes.name} = span({index(start)}, {size}, {lanes.width})"
        case ir.Write(access, value):
            return f"store({_place(access)}, {_value(value)}{_lanes(access)})"
        case ir.For(counter, start, stop, step, body):
            bounds = [start, stop, step] if step != 1 else [start, stop] if start != 0 else [stop]
            return _block(f"for {counter.name} in range({', '.join(map(index, bounds))})", body)
        case ir.ParallelFor(counter, count, body):
            return _block(f"for {counter.name} in share(team, {count})", body)
        case ir.If(test, body):
            return _block(f"if {index(test)}", body)
        case ir.Pack(panel, offset, source, lanes, depth):
            operand = f"{_along_depth(source)}, {source.stride}"
            return f"pack({panel.name}, {index(offset)}, {operand}, {lanes.name}, {index(depth)})"
        case ir.Tile(dtype, rows, lanes):
            return f"sums = tile({element_name(dtype)}, {rows}, {lanes.name})"
        case ir.Multiply(tile, left, right, depth, rows):
            operands = f"{_along_depth(left)}, {left.stride}, {_along_depth(right)}"
            counts = f"{tile.lanes.name}, {index(depth)}" + f", {rows}" * (rows != tile.rows)
            counts += f", dot={tile.dot}" * bool(tile.dot)
            return f"sums = multiply(sums, {operands}, {counts})"
        case ir.Spill(_, buffer):
            return f"{buffer.name} = spill(sums)"
        case ir.Unload(_, target, adds):
            return f"{'unload_adding' if adds else 'unload'}(sums, {_along_depth(target)})"
        case ir.Clear(buffer, count):
            return f"clear({buffer.name}, {count})"
        case ir.Prefetch(access, rows, stride):
            return f"prefetch({_place(access)}, {rows}, {stride}{_lanes(access)})"


def _block(header: str, body: Sequence[ir.Statement]) -> Block:
    return Block(header, [*map(_statement, body)])


def _value(value: ir.Value) -> str:
    match value:
        case ir.Variable(name):
            return name
        case ir.Constant(literal, dtype, width):
            wide = f", {width}" * (width != 1)
            return f"constant({element_name(dtype)}, {number(literal, dtype)}{wide})"
        case ir.FromIndex(position, dtype):
            return f"constant({dtype.name}, {index(position)})"
        case ir.Ramp(start, step, lanes):
            return f"ramp({index(start)}, {step}, {lanes.name})"
        case ir.Read(access, inside):
            guard = f", inside={_value(inside)}" if inside else ""
            return f"load({_place(access)}{_lanes(access)}{guard})"
        case ir.Masked(kept, lanes, otherwise):
            return f"only({_value(kept)}, {lanes.name}, {number(otherwise.number, value.dtype)})"
        case ir.Fold(function, vector):
            return f"lane_{_FOLDS.get(function, function)}({_value(vector)})"
        case ir.Call("cast", (operand,), dtype):
            return f"cast({_value(operand)}, {element_name(dtype)})"
        case ir.Call(function):
            operands = list(_operands(value))
            if function in SIGNS:
                return infix(operands[0], SIGNS[function], operands[1])
            if function in _PREFIX:
                return prefix(_PREFIX[function], operands[0])
            return f"{_RENAMED.get(function, function)}({', '.join(operands)})"


def _operands(call: ir.Call) -> Iterator[str]:
    """A constant is a bare number where a vector beside it gives the type."""
    alike = call.operands[call.function == "where" :]
    is_typed = call.function != "uniform" and not all(isinstance(x, ir.Constant) for x in alike)
    for x in call.operands:
        if is_typed and isinstance(x, ir.Constant) and x.dtype.kind != "b":
            yield number(x.number, x.dtype)
        else:
            yield _value(x)


def _place(access: ir.Access) -> str:
    terms = [
        _value(row) if stride == 1 else infix(_value(row), "*", str(stride))
        for row, stride in access.rows
    ]
    offset, *others = terms + [index(access.offset)] * (access.offset != 0 or not terms)
    for term in others:
        offset = infix(offset, "+", term)
    return f"{access.buffer.name}, {offset}"


def _lanes(access: ir.Access) -> str:
    if not access.lanes:
        return ""
    return f", {access.lanes.name}" + f", stride={access.stride}" * (access.stride != 1)


def _along_depth(operand: ir.Operand) -> str:
    return f"{operand.buffer.name}, {index(operand.offset)}, {operand.step}"
