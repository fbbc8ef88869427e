"""A short cut from a kernel's syntax to LLVM, for the plain Python that dslc generates.

Such a kernel has only assignments, loops over ranges, `if`, integer arithmetic and intrinsics. One
pass can type and emit that, by the rules that `binding` gives Numba, in a fraction of the time that
Numba's general analysis takes. Any other function is `NotPlain`, and is left to Numba.
"""

import ast
import builtins
import linecache
import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from llvmlite import ir
from numba import typeof
from numba.core import types

from dslc_runtime.cpu import language
from dslc_runtime.cpu.native.binding import DEFINITIONS, Argument
from dslc_runtime.cpu.native.vector import I1, I64

_OPERATORS: dict[Any, Any] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_},
    **{ast.USub: operator.neg, ast.Invert: operator.invert},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne},
}
_COMPARISONS: dict[Any, str] = {
    **{operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">="},
    **{operator.eq: "==", operator.ne: "!="},
}


class NotPlain(Exception):
    pass


def translate(function: FunctionType, builder: Any, arguments: Sequence[Argument]) -> None:
    """Emits the function's body where the builder is."""
    definition = _syntax_of(function.__code__)
    names = [parameter.arg for parameter in definition.args.args]
    translator = _Translator(function, builder, dict(zip(names, arguments, strict=True)))
    translator.block(definition.body)


def _syntax_of(code: CodeType) -> ast.FunctionDef:
    """Its file may have changed since it was imported, so the text must give the same code."""
    last = max(line or 0 for _, line, _, _ in code.co_positions())
    try:
        tree = ast.parse(
            "".join(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last])
        )
    except SyntaxError:
        raise NotPlain from None
    match tree.body:
        case [ast.FunctionDef() as definition]:
            found = (x for x in compile(tree, "", "exec").co_consts if isinstance(x, CodeType))
            if _contents(code) in map(_contents, found):
                return definition
    raise NotPlain


def _contents(code: CodeType) -> object:
    return code.co_name, code.co_code, code.co_names, code.co_varnames, repr(code.co_consts)


class _Translator:
    """A variable is an SSA value. One that some paths leave unset, or of two types, is dropped."""

    def __init__(self, function: FunctionType, builder: Any, known: dict[str, Argument]) -> None:
        self.builder, self.variables = builder, known
        self.locals = function.__code__.co_varnames
        self.globals = vars(builtins) | function.__globals__

    def block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    self.variables[name] = self._value(value)
                case ast.Expr(value):
                    self._value(value)
                case ast.For(ast.Name(counter), ast.Call() as steps, body, []):
                    self._loop(counter, *self._range(steps), body)
                case ast.If(test, body, []):
                    self._branch(self._value(test), body)
                case ast.Pass():
                    pass
                case _:
                    raise NotPlain

    def _range(self, call: ast.Call) -> tuple[Any, Any, int]:
        function, bounds = self._global(call.func), list(map(self._value, call.args))
        if function is language.share:
            bounds = [
                self._apply(end, bounds) for end in (language.share_start, language.share_stop)
            ]
        elif function is not range:
            raise NotPlain
        step = getattr(bounds.pop().kind, "literal_value", 0) if len(bounds) == 3 else 1
        if call.keywords or step <= 0 or len(bounds) not in (1, 2) or not _are_integers(bounds):
            raise NotPlain
        return bounds[0].value if len(bounds) == 2 else I64(0), bounds[-1].value, step

    def _loop(self, counter: str, start: Any, stop: Any, step: int, body: list[ast.stmt]) -> None:
        builder, entry, assigned = self.builder, self.builder.block, _assigned(body) | {counter}
        test, inside, after = map(builder.append_basic_block, ["test", "body", "after"])
        builder.branch(test)
        builder.position_at_end(test)
        position = self._phi(self._typed(types.int64, start), entry)
        names = sorted(assigned & _needed(body) - {counter})
        carried = {name: self._phi(self._variable(name), entry) for name in names}
        builder.cbranch(builder.icmp_signed("<", position.value, stop), inside, after)

        builder.position_at_end(inside)
        kept = {name: x for name, x in self.variables.items() if name not in assigned} | carried
        self.variables = kept | {counter: position}
        self.block(body)
        for name, phi in carried.items():
            if types.unliteral((following := self._variable(name)).kind) != phi.kind:
                raise NotPlain
            phi.value.add_incoming(following.value, builder.block)
        position.value.add_incoming(
            builder.add(position.value, I64(step), flags=["nsw"]), builder.block
        )
        builder.branch(test)
        builder.position_at_end(after)
        self.variables = kept

    def _branch(self, test: Argument, body: list[ast.stmt]) -> None:
        builder, entry, before = self.builder, self.builder.block, dict(self.variables)
        if test.kind != types.boolean:
            test = self._apply(operator.ne, [test, self._constant(0)])
        if test.kind != types.boolean:
            raise NotPlain
        with builder.if_then(test.value):
            self.block(body)
            end = builder.block
        changed, self.variables = self.variables, {}
        for name, old in before.items():
            if (new := changed.get(name)) is old:
                self.variables[name] = old
            elif new and types.unliteral(new.kind) == types.unliteral(old.kind):
                self.variables[name] = self._phi(old, entry)
                self.variables[name].value.add_incoming(new.value, end)

    def _phi(self, first: Argument, block: Any) -> Argument:
        if first.value is None:
            raise NotPlain
        phi = self.builder.phi(first.value.type)
        phi.add_incoming(first.value, block)
        return self._typed(types.unliteral(first.kind), phi)

    def _value(self, node: ast.expr) -> Argument:
        match node:
            case ast.Name(name) if name in self.locals:
                return self._variable(name)
            case ast.Name():
                return self._constant(self._global(node))
            case ast.Constant(value):
                return self._constant(value)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return self._constant(-number)
            case ast.UnaryOp(sign, operand):
                return self._apply(_OPERATORS.get(type(sign)), [self._value(operand)])
            case ast.BinOp(a, sign, b) | ast.Compare(a, [sign], [b]):
                return self._apply(_OPERATORS.get(type(sign)), [self._value(a), self._value(b)])
            case ast.Call(function, operands, keywords):
                values = list(map(self._value, operands))
                named = {str(keyword.arg): self._value(keyword.value) for keyword in keywords}
                return self._apply(self._global(function), values, **named)
        raise NotPlain

    def _variable(self, name: str) -> Argument:
        if name not in self.variables:
            raise NotPlain
        return self.variables[name]

    def _global(self, node: ast.expr) -> Any:
        if not isinstance(node, ast.Name) or node.id in self.locals or node.id not in self.globals:
            raise NotPlain
        return self.globals[node.id]

    def _constant(self, value: object) -> Argument:
        match value:
            case bool():
                return self._typed(types.boolean, I1(value))
            case int() if -(2**63) <= value < 2**63:
                return self._typed(types.literal(value), I64(value))
            case float():
                return self._typed(types.float64, ir.DoubleType()(value))
            case language.Element() | language.Intrinsic():
                return self._typed(typeof(value), None)
        raise NotPlain

    def _typed(self, kind: Any, value: Any) -> Argument:
        return Argument(None, self.builder, kind, value)

    def _apply(self, function: Any, operands: list[Argument], /, **named: Argument) -> Argument:
        if function in _OPERATORS.values() and _are_integers(operands):
            return self._on_integers(function, *(operand.value for operand in operands))
        if function is operator.neg and operands[0].kind == types.float64:
            return self._typed(types.float64, self.builder.fneg(operands[0].value))
        definition = DEFINITIONS.get(function) if function is not language.share else None
        if not definition or not (bound := definition.bind(operands, named)):
            raise NotPlain
        if (kind := definition.result(*(x and x.kind for x in bound))) is None:
            raise NotPlain
        return self._typed(
            kind, definition.emit([x or self._typed(types.none, None) for x in bound])
        )

    def _on_integers(self, function: Any, *values: Any) -> Argument:
        builder = self.builder
        if function in _COMPARISONS:
            return self._typed(types.boolean, builder.icmp_signed(_COMPARISONS[function], *values))
        if function in (operator.floordiv, operator.mod):
            return self._typed(types.int64, _divmod(builder, *values)[function is operator.mod])
        if function not in (operator.add, operator.sub, operator.mul, operator.neg):
            raise NotPlain
        return self._typed(types.int64, getattr(builder, function.__name__)(*values))


def _are_integers(values: Iterable[Argument]) -> bool:
    return all(types.unliteral(value.kind) == types.int64 for value in values)


def _divmod(builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """Rounding down, as Python does. Dividing by 0 gives 0, as NumPy does."""
    zero = I64(0)
    is_zero = builder.icmp_signed("==", b, zero)
    a, b = builder.select(is_zero, zero, a), builder.select(is_zero, I64(1), b)
    quotient, rest = builder.sdiv(a, b), builder.srem(a, b)
    signs_differ = builder.icmp_signed("<", builder.xor(rest, b), zero)
    is_over = builder.and_(signs_differ, builder.icmp_signed("!=", rest, zero))
    quotient = builder.sub(quotient, builder.zext(is_over, I64))
    return quotient, builder.add(rest, builder.select(is_over, b, zero))


def _assigned(statements: Sequence[ast.stmt]) -> set[str]:
    names: set[str] = set()
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)]):
                names.add(name)
            case ast.For(ast.Name(name), _, body):
                names |= {name} | _assigned(body)
            case ast.If(_, body):
                names |= _assigned(body)
    return names


def _needed(statements: Sequence[ast.stmt]) -> set[str]:
    """The names that may be read before they are assigned."""
    needed: set[str] = set()
    for statement in reversed(statements):
        if isinstance(statement, ast.Assign):
            needed -= _assigned([statement])
        needed |= _read_by(statement)
    return needed


@lru_cache(4096)  # each loop around a statement asks
def _read_by(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.For(ast.Name(counter), steps, body):
            return _names_in(steps) | (_needed(body) - {counter})
        case ast.If(test, body):
            return _names_in(test) | _needed(body)
        case ast.Assign(_, value) | ast.Expr(value):
            return _names_in(value)
    return set()


def _names_in(expression: ast.expr) -> set[str]:
    return {node.id for node in ast.walk(expression) if isinstance(node, ast.Name)}
