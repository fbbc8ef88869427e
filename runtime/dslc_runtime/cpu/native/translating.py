"""A short cut from a kernel's syntax to LLVM, for the plain Python that dslc generates.

Such a kernel has only assignments, loops, `if`, integer arithmetic and intrinsics. One
pass can type and emit that, by the rules that `binding` gives Numba, in a fraction of the time that
Numba's general analysis takes. Any other function raises `NeedsNumba`.
"""

import ast
import builtins
import linecache
import operator
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import typeof
from numba.core import types

from dslc_runtime.cpu import language
from dslc_runtime.cpu.native.binding import DEFINITIONS, Argument, NeedsNumba
from dslc_runtime.cpu.native.entry import entry_point
from dslc_runtime.cpu.native.memory import branch
from dslc_runtime.cpu.native.vector import I1, I32, I64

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


def translated(function: FunctionType, kinds: Sequence[Any], symbol: str) -> Any:
    """An LLVM module with an `entry_point`."""
    definition, module = _syntax_of(function.__code__), ir.Module(symbol)
    builder, arguments = entry_point(module, kinds, symbol)
    translator = _Translator(function, builder)
    for parameter, kind, value in zip(definition.args.args, kinds, arguments, strict=True):
        translator.assign(parameter.arg, Argument(None, builder, kind, value))
    translator.block(definition.body)
    builder.ret(I32(0))
    return llvm.parse_assembly(str(module))


def _syntax_of(code: CodeType) -> ast.FunctionDef:
    """Its file may have changed since it was imported, so the text must give the same code."""
    last = max(line or 0 for _, line, _, _ in code.co_positions())
    text = "".join(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last])
    with suppress(SyntaxError):
        match (tree := ast.parse(text)).body:
            case [ast.FunctionDef() as definition]:
                found = (x for x in compile(tree, "", "exec").co_consts if isinstance(x, CodeType))
                if _contents(code) in map(_contents, found):
                    return definition
    raise NeedsNumba("its source is not at hand")


def _contents(code: CodeType) -> object:
    return code.co_name, code.co_code, code.co_names, code.co_varnames, repr(code.co_consts)


class _Translator:
    """A name lasts to the end of the block that first sets it, and inner blocks keep its type."""

    def __init__(self, function: FunctionType, builder: Any) -> None:
        self.builder = builder
        self._locals = function.__code__.co_varnames
        self._globals = vars(builtins) | function.__globals__
        self._slots: ChainMap[str, tuple[Any, Any]] = ChainMap()  # each name's type and address
        self._exits: list[Any] = []  # of the loops that are open

    def assign(self, name: str, value: Argument) -> None:
        kind = types.unliteral(value.kind)
        if name not in self._slots or self._slots[name][0] != kind:
            if name in self._slots.parents or value.value is None:
                raise NeedsNumba(f"the type of {name} needs inference")
            with self.builder.goto_entry_block():
                self._slots[name] = kind, self.builder.alloca(value.value.type)
        self.builder.store(value.value, self._slots[name][1])

    def block(self, statements: Sequence[ast.stmt]) -> None:
        builder = self.builder
        for statement in statements:
            match statement:
                case ast.Pass() | ast.Expr(ast.Constant()):
                    pass
                case ast.Expr(value):
                    self._value(value)
                case ast.Assign([ast.Name(name)], value):
                    self.assign(name, self._value(value))
                case ast.AugAssign(ast.Name(name) as target, sign, value):
                    self.assign(name, self._value(ast.BinOp(target, sign, value)))
                case ast.If(test, body, []):
                    with builder.if_then(self._truth(self._value(test))), self._scope():
                        self.block(body)
                case ast.For(ast.Name(counter), ast.Call(function, bounds, []), body, []):
                    self._count(counter, *self._range(function, bounds), body)
                case ast.While(ast.Constant(True), body, []):
                    with self._loop():
                        self.block(body)
                case ast.Break():
                    self._leave_unless(I1(False))
                case _:
                    raise NeedsNumba(ast.unparse(statement))

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self._slots = self._slots.new_child()
        yield
        self._slots = self._slots.parents

    @contextmanager
    def _loop(self) -> Iterator[None]:
        builder = self.builder
        head, after = map(builder.append_basic_block, ["loop", "loop.done"])
        builder.branch(head)
        builder.position_at_end(head)
        self._exits.append(after)
        with self._scope():
            yield
        builder.branch(head)
        builder.position_at_end(self._exits.pop())

    def _leave_unless(self, test: Any) -> None:
        rest = self.builder.append_basic_block("loop.body")
        self.builder.cbranch(test, rest, self._exits[-1])
        self.builder.position_at_end(rest)

    def _count(self, counter: str, start: Any, stop: Any, step: int, body: list[ast.stmt]) -> None:
        builder, entry = self.builder, self.builder.block
        with self._loop():
            position = builder.phi(I64)
            position.add_incoming(start, entry)
            self._leave_unless(builder.icmp_signed("<", position, stop))
            self.assign(counter, self._typed(types.int64, position))
            self.block(body)
            position.add_incoming(builder.add(position, I64(step), flags=["nsw"]), builder.block)

    def _range(self, name: ast.expr, arguments: list[ast.expr]) -> tuple[Any, Any, int]:
        function, bounds = self._global(name), list(map(self._value, arguments))
        if function is language.share:
            bounds = [self._apply(x, bounds) for x in (language.share_start, language.share_stop)]
        elif function is not range:
            raise NeedsNumba(f"a loop over {function}")
        step = getattr(bounds.pop().kind, "literal_value", 0) if len(bounds) == 3 else 1
        if step <= 0 or len(bounds) not in (1, 2):
            raise NeedsNumba("a range that may not rise")
        return bounds[0].integer() if len(bounds) == 2 else I64(0), bounds[-1].integer(), step

    def _value(self, node: ast.expr) -> Argument:
        match node:
            case ast.Name(name) if name in self._slots:
                kind, slot = self._slots[name]
                return self._typed(kind, self.builder.load(slot))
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
            case ast.BoolOp(sign, [a, b]):
                first = self._value(a)
                arms: list[Callable[[], Argument]] = [partial(self._value, b), lambda: first]
                return self._choose(first, *(arms if isinstance(sign, ast.And) else arms[::-1]))
            case ast.IfExp(test, a, b):
                return self._choose(self._value(test), *(partial(self._value, x) for x in (a, b)))
            case ast.Call(function, operands, keywords):
                values = list(map(self._value, operands))
                named = {str(keyword.arg): self._value(keyword.value) for keyword in keywords}
                return self._apply(self._global(function), values, **named)
        raise NeedsNumba(ast.unparse(node))

    def _truth(self, test: Argument) -> Any:
        if not isinstance(test.kind, types.Boolean | types.Integer):
            raise NeedsNumba(f"a test of {test.kind}")
        return self.builder.icmp_signed("!=", test.value, test.value.type(0))

    def _choose(self, test: Argument, *arms: Callable[[], Argument]) -> Argument:
        kinds = set()

        def emit(arm: Callable[[], Argument]) -> list[Any]:
            kinds.add(types.unliteral((value := arm()).kind))
            if len(kinds) > 1 or value.value is None:
                raise NeedsNumba("a choice whose type needs inference")
            return [value.value]

        (merged,) = branch(self.builder, self._truth(test), *(partial(emit, arm) for arm in arms))
        return self._typed(kinds.pop(), merged)

    def _global(self, node: ast.expr) -> Any:
        if (
            not isinstance(node, ast.Name)
            or node.id in self._locals
            or node.id not in self._globals
        ):
            raise NeedsNumba(f"{ast.unparse(node)} may not be set")
        return self._globals[node.id]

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
        raise NeedsNumba(repr(value))

    def _typed(self, kind: Any, value: Any) -> Argument:
        return Argument(None, self.builder, kind, value)

    def _apply(self, function: Any, operands: list[Argument], /, **named: Argument) -> Argument:
        if function in _OPERATORS.values() and _are_integers(operands):
            return self._on_integers(function, *(operand.value for operand in operands))
        if function is operator.neg and operands[0].kind == types.float64:
            return self._typed(types.float64, self.builder.fneg(operands[0].value))
        if function not in DEFINITIONS or function is language.share:
            raise NeedsNumba(f"a call of {function}")
        definition = DEFINITIONS[function]
        bound = definition.bind(operands, named)
        if not bound or (kind := definition.result(*(x and x.kind for x in bound))) is None:
            raise NeedsNumba(f"no rule of {function} fits")
        arguments = [x or self._typed(types.none, None) for x in bound]
        return self._typed(kind, definition.emit(arguments))

    def _on_integers(self, function: Any, *values: Any) -> Argument:
        builder = self.builder
        if function in _COMPARISONS:
            return self._typed(types.boolean, builder.icmp_signed(_COMPARISONS[function], *values))
        if function in (operator.floordiv, operator.mod):
            return self._typed(types.int64, _divmod(builder, *values)[function is operator.mod])
        if function not in (operator.add, operator.sub, operator.mul, operator.neg):
            raise NeedsNumba(f"{function} of integers")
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
