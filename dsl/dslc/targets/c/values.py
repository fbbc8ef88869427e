"""Prints the loop IR's values as C expressions. They call the routines in `routines/`."""

from dslc.ir.types import BOOL, BYTE, INT64
from dslc.sizes import Symbolic
from dslc.targets.c.sizes import c_index, c_size
from dslc.targets.c.types import Type, literal
from dslc.targets.cpu import loops as ir
from dslc.targets.infix import SIGNS, grouped, infix, prefix

_ON_BOOLS = {"maximum": "logical_or", "minimum": "logical_and"}


def type_of(value: ir.Value) -> Type:
    return Type(value.dtype, value.width)


def expression(value: ir.Value, width: int = 1) -> str:
    """A scalar is spread to `width` lanes."""
    kind = type_of(value)
    if value.width < width:
        return f"splat_{Type(value.dtype, width)}({expression(value)})"
    match value:
        case ir.Variable(name):
            return name
        case ir.Constant(number, dtype):
            if value.width > 1:
                return expression(ir.Constant(number, dtype), value.width)
            if isinstance(number, Symbolic):
                return prefix(f"({kind.lane})", c_size(number))
            return literal(number, dtype)
        case ir.FromIndex(index):
            return prefix(f"({kind.lane})", c_index(index))
        case ir.Ramp(start, step):
            return f"ramp_{kind}({c_index(start)}, {c_size(step)})"
        case ir.Read(access, inside):
            stored = _stored(kind)
            return converted(_read(access, inside, stored), stored, kind)
        case ir.Masked(kept, lanes, otherwise):
            both = ", ".join(expression(x, kind.width) for x in (kept, otherwise))
            return f"where_{kind}(in_use_{kind.of('bool')}({lanes.name}), {both})"
        case ir.Fold(function, vector):
            if vector.width == 1:
                return expression(vector)
            return f"fold_{function}_{type_of(vector)}({expression(vector)})"
        case ir.Call("cast", (operand,)):
            return converted(expression(operand), type_of(operand), kind)
        case ir.Call():
            return _call(value, kind)


def converted(text: str, source: Type, target: Type) -> str:
    if source == target:
        return text
    is_plain = target.kind == "float" or (target.kind == "integer" and source.kind != "float")
    if is_plain and not source.is_vector and source.kind != "half":
        return prefix(f"({target.lane})", text)
    return f"cast_{target}_from_{source.scalar}({text})"


def _call(call: ir.Call, kind: Type) -> str:
    last = Type(call.operands[-1].dtype, call.width)
    function = _ON_BOOLS.get(call.function, call.function) if last.kind == "bool" else call.function
    if function == "where" and call.operands[0].width == 1:
        test = grouped(expression(call.operands[0]))
        a, b = (grouped(expression(x, call.width)) for x in call.operands[1:])
        return f"{test} ? {a} : {b}"
    # C's operators on integers may overflow or trap, so those are routines.
    is_operator = function in (*SIGNS, "neg") and kind.kind != "integer"
    # C spreads a scalar beside a vector, unless it has promoted the scalar to another type.
    spreads = is_operator and last.kind != "bool" and last.lane_bytes >= 4
    operands = [expression(x, 1 if spreads else call.width) for x in call.operands]
    if function == "logical_not":
        return prefix("~", operands[0]) if kind.is_vector else f"({prefix('!', operands[0])})"
    if not is_operator:
        return f"{function}_{last if function == 'uniform' else kind}({', '.join(operands)})"
    if function == "neg":
        return prefix("-", operands[0])
    is_logic = function.startswith("logical") and not kind.is_vector
    text = infix(operands[0], SIGNS[function] * (1 + is_logic), operands[1])
    resizes = kind.is_vector and kind.lane_bytes != last.lane_bytes
    return f"convert({text}, {kind})" if resizes else text


def _stored(kind: Type) -> Type:
    return Type(BYTE, kind.width) if kind.dtype == BOOL else kind


def _read(access: ir.Access, inside: ir.Value | None, kind: Type) -> str:
    element, arguments, is_contiguous = _locate(access)
    if inside and inside.width > 1:
        mask = expression(inside)
        if (lanes := access.lanes) and not lanes.is_whole:
            mask = infix(mask, "&", f"in_use_{kind.of('bool')}({lanes.name})")
        routine = "load_where" if is_contiguous else _per_lane("gather", access) + "_where"
        return f"{routine}_{kind}({', '.join([f'&{element}', *arguments, mask])})"
    text = element
    if kind.is_vector:
        routine, lanes_argument = _with_lanes("load", "gather", access, is_contiguous)
        text = f"{routine}_{kind}({', '.join([f'&{element}', *arguments, *lanes_argument])})"
    zero = expression(ir.Constant(0, kind.dtype, kind.width))
    return f"{grouped(expression(inside))} ? {text} : {zero}" if inside else text


def write(access: ir.Access, value: ir.Value) -> str:
    kind = Type(value.dtype, access.lanes.width if access.lanes else 1)
    text = expression(value, kind.width)
    element, arguments, is_contiguous = _locate(access)
    if not kind.is_vector:
        return f"{element} = {text}"
    routine, lanes = _with_lanes("store", "scatter", access, is_contiguous)
    arguments = [f"&{element}", *arguments, converted(text, kind, _stored(kind)), *lanes]
    return f"{routine}_{_stored(kind)}({', '.join(arguments)})"


def lanes_argument(lanes: ir.Lanes) -> str:
    return "WHOLE" if lanes.is_whole else lanes.name


def _with_lanes(
    contiguous: str, spread_out: str, access: ir.Access, is_contiguous: bool
) -> tuple[str, list[str]]:
    """The routine for an access, and its last argument if it has to know the lanes."""
    assert access.lanes
    if not is_contiguous:
        return _per_lane(spread_out, access), [lanes_argument(access.lanes)]
    return (
        (contiguous, []) if access.lanes.is_whole else (f"{contiguous}_part", [access.lanes.name])
    )


def _per_lane(routine: str, access: ir.Access) -> str:
    return routine + "_at" * any(row.width > 1 for row, _ in access.rows)


def _locate(access: ir.Access) -> tuple[str, list[str], bool]:
    """The first element, the arguments that say where the others are, and whether they follow."""
    shared: list[str] = []
    by_lane: list[str] = []
    for row, stride in access.rows:
        term = expression(row) if stride == 1 else infix(expression(row), "*", c_size(stride))
        (by_lane if row.width > 1 else shared).append(term)
    shared += [c_index(access.offset)] * (access.offset != 0 or not shared)
    element = f"{access.buffer.name}[{_sum(shared)}]"
    if by_lane and access.lanes:
        ramp = f"ramp_{Type(INT64, access.lanes.width)}(0, {c_size(access.stride)})"
        return element, [_sum(by_lane + [ramp] * (access.stride != 0))], False
    return element, [c_size(access.stride)] * (access.stride != 1), access.stride == 1


def _sum(terms: list[str]) -> str:
    return terms[0] if len(terms) == 1 else infix(_sum(terms[:-1]), "+", terms[-1])
