"""The text form of a graph. It has Python's syntax, and is parsed but never run.

def main():
    x: float32[8, 4] = Input(name='x', shape=(8, 4), dtype=float32)
    v1: float32[8] = Reduce(x, function='add', axes=(1,)) @ 'fc1'
    return {'total': v1}
"""

import ast
import base64
import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from dslc.ir.affine import Affine
from dslc.ir.graph import Graph, Node, Primitive
from dslc.ir.origin import layer_scope
from dslc.ir.primitives.leaves import Input
from dslc.ir.primitives.repeat import Copies, CopyInput, Sweep
from dslc.ir.types import IRError, TensorType, require
from dslc.ir.verify import verify
from dslc.sizes import Size, as_size, minimum, symbol
from dslc_runtime.engine import dtype_named

_AXIS_NAMES = [f"i{axis}" for axis in range(64)]
_ARITHMETIC: dict[type, Callable[[Size, Size], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_LONGEST_LISTED_ARRAY = 16
_DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 bfloat16"


def format_graph(graph: Graph) -> str:
    printer = _Printer()
    printer.define(graph, "main")
    symbols = "".join(
        f"{each.name} = symbol({each.typical}, {each.fewest})\n"
        for each in sorted(graph.symbols, key=lambda each: each.name)
    )
    return "\n\n".join([symbols] * bool(symbols) + printer.definitions)


def node_names(graph: Graph) -> dict[Node, str]:
    return {node: f"v{number}" for number, node in enumerate(graph.nodes)}


class _Printer:
    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._bodies: dict[Graph, str] = {}

    def define(self, graph: Graph, title: str) -> None:
        names = node_names(graph)
        lines = [f"def {title}():"]
        for node, name in names.items():
            arguments = [names[operand] for operand in node.operands]
            arguments += [f"{key}={self._value(value)}" for key, value in vars(node.op).items()]
            call = f"{type(node.op).__name__}({', '.join(arguments)})"
            layer = f" @ {node.layer!r}" if node.layer else ""
            lines.append(f"    {name}: {node.type} = {call}{layer}")
        outputs = "".join(f"        {key!r}: {names[x]},\n" for key, x in graph.outputs.items())
        self.definitions.append("\n".join(lines) + f"\n    return {{\n{outputs}    }}\n")

    def _value(self, value: Any) -> str:
        match value:
            case Graph():
                if value not in self._bodies:
                    self._bodies[value] = f"body{len(self._bodies)}"
                    self.define(value, self._bodies[value])
                return self._bodies[value]
            case tuple():
                return f"({', '.join(map(self._value, value))}{',' * (len(value) == 1)})"
            case Affine():
                return f"at({value.format(_AXIS_NAMES)})"
            case np.ndarray():
                listed = value.size <= _LONGEST_LISTED_ARRAY and value.dtype.kind != "V"
                data = (
                    tuple(value.ravel().tolist()) if listed else base64.b64encode(value.tobytes())
                )
                return f"array({TensorType(value.shape, value.dtype)}, {self._value(data)})"
            case np.dtype() | TensorType():
                return str(value)
        return repr(value)


def parse_graph(text: str) -> Graph:
    """The last graph that `text` defines. Raises IRError, with the line at fault."""
    parser = _Parser()
    try:
        with warnings.catch_warnings(action="ignore"):  # about Python's meaning, which it lacks
            definitions = ast.parse(text).body
        graphs = [parser.define(each) for each in definitions if not parser.declares(each)]
        require(bool(graphs), "there is no graph")
        return graphs[-1]
    except SyntaxError as error:
        raise IRError(f"line {error.lineno or 1}: {error.msg}") from None
    except IRError as error:
        raise IRError(f"line {parser.line}: {error}") from None
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
        MemoryError,
    ) as error:
        # Shape rules trust the Python types of their attributes, which text can get wrong.
        raise IRError(f"line {parser.line}: malformed ({type(error).__name__}: {error})") from None


def _primitives(base: type[Primitive]) -> dict[str, type[Primitive]]:
    """The classes under `base` that can be computed, by name."""
    is_complete = base.evaluate is not Primitive.evaluate or base in (Input, CopyInput)
    kinds = {base.__name__: base} if is_complete else {}
    for derived in base.__subclasses__():
        kinds |= _primitives(derived)
    return kinds


class _Parser:
    def __init__(self) -> None:
        self.line = 1
        self._kinds = _primitives(Primitive)
        self._graphs: dict[str, Graph] = {}
        self._symbols: dict[str, Size] = {}

    def declares(self, statement: ast.stmt) -> bool:
        """Takes in `name = symbol(typical, fewest)`."""
        self.line = statement.lineno
        match statement:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name("symbol"), arguments)):
                self._symbols[name] = symbol(name, *(int(self._value(x)) for x in arguments))
                return True
        return False

    def define(self, definition: ast.stmt) -> Graph:
        self.line = definition.lineno
        if not isinstance(definition, ast.FunctionDef):
            raise IRError("expected a definition")
        nodes: dict[str, Node] = {}
        for statement in definition.body:
            self.line = statement.lineno
            match statement:
                case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as value):
                    nodes[name] = self._node(value, nodes)
                    require(
                        nodes[name].type == self._value(annotation), f"{name} is {nodes[name].type}"
                    )
                case ast.Return(ast.Dict(keys, values)):
                    pairs = zip(keys, values, strict=True)
                    graph = Graph({str(self._value(key)): _lookup(x, nodes) for key, x in pairs})
                    verify(graph)
                    self._graphs[definition.name] = graph
                    return graph
                case _:
                    raise IRError("expected `name: type = Primitive(…)` or `return {…}`")
        raise IRError(f"{definition.name} returns nothing")

    def _node(self, expression: ast.expr, nodes: dict[str, Node]) -> Node:
        match expression:
            case ast.BinOp(call, ast.MatMult(), ast.Constant(str(layer))):
                with layer_scope(layer):
                    return self._node(call, nodes)
            case ast.Call(ast.Name(kind), operands, keywords) if kind in self._kinds:
                op = self._kinds[kind](**{str(k.arg): self._value(k.value) for k in keywords})
                return op(*(_lookup(operand, nodes) for operand in operands))
        raise IRError(f"expected one of {', '.join(self._kinds)}")

    def _value(self, expression: ast.expr | None) -> Any:
        match expression:
            case ast.Constant(value):
                return value
            case ast.UnaryOp(ast.USub(), operand):
                return -self._value(operand)
            case ast.Tuple(items):
                return tuple(map(self._value, items))
            case ast.Name("inf" | "nan" as name):
                return getattr(math, name)
            case ast.Name(name) if name in self._symbols:
                return self._symbols[name]
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return _ARITHMETIC[type(sign)](self._size(left), self._size(right))
            case ast.Call(ast.Name("min"), [first, second]):
                return minimum(self._size(first), self._size(second))
            case ast.Name(name) if name in self._graphs:
                return self._graphs[name]
            case ast.Name(name) if name in _DTYPES.split():
                return dtype_named(name)
            case ast.Subscript(dtype, sizes):
                shape = self._value(sizes)
                return TensorType(
                    shape if isinstance(shape, tuple) else (shape,), self._value(dtype)
                )
            case ast.Call(ast.Name("Copies" | "Sweep" as kind), [], keywords):
                fields = {str(k.arg): self._value(k.value) for k in keywords}
                return {"Copies": Copies, "Sweep": Sweep}[kind](**fields)
            case ast.Call(ast.Name("at"), [index]):
                return self._affine(index)
            case ast.Call(ast.Name("array"), [annotation, contents]):
                tensor, data = self._value(annotation), self._value(contents)
                if isinstance(data, bytes):
                    data = np.frombuffer(base64.b64decode(data), tensor.dtype)
                return np.asarray(data, tensor.dtype).reshape(tensor.shape)
        raise IRError("expected a number, text, tuple, type, index, array or body")

    def _size(self, expression: ast.expr) -> Size:
        return as_size(self._value(expression))

    def _affine(self, expression: ast.expr) -> Affine:
        match expression:
            case ast.Name(name) if name in _AXIS_NAMES:
                return Affine.along(_AXIS_NAMES.index(name))
            case ast.UnaryOp(ast.USub(), operand):
                return self._affine(operand) * -1
            case ast.BinOp(operand, ast.Mult(), size):
                return self._affine(operand) * self._size(size)
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                factor = 1 if isinstance(sign, ast.Add) else -1
                return self._affine(left) + self._affine(right) * factor
        return Affine(self._size(expression))


def _lookup(expression: ast.expr, nodes: dict[str, Node]) -> Node:
    if not isinstance(expression, ast.Name) or expression.id not in nodes:
        raise IRError(f"{ast.unparse(expression)} is not defined")
    return nodes[expression.id]
