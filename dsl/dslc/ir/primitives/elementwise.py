"""Functions applied to each element of operands of one shape."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dslc.ir import ops
from dslc.ir.graph import Node, Operand, Primitive
from dslc.ir.types import BOOL, FLOAT32, INT32, DType, IRError, TensorType, require
from dslc.sizes import Symbolic
from dslc_runtime.engine import Array
from dslc_runtime.execution.hashing import uniform_from_counter

Builder = Callable[..., Node]

CHEAP, EXPENSIVE = 1, 12  # rough counts of machine instructions


@dataclass(frozen=True)
class Function:
    """`gradient` takes the cotangent, the result and the operands."""

    numpy: Callable[..., Any]
    arity: int
    kinds: str  # the dtype kinds that it takes: f(loat), i(nt), u(nsigned), b(ool)
    gradient: Callable[..., Sequence[Node | None]] | None = None
    cost: int = CHEAP
    result: DType | None = None  # by default, the last operand's


def _smooth(numpy: Callable[..., Any], chain: Callable[[Node, Node, Node], Node]) -> Function:
    return Function(numpy, 1, "f", lambda g, y, x: [chain(g, y, x)], EXPENSIVE)


def _divide(a: Array, b: Array) -> Any:
    """Integers divide towards zero, and by zero to zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _share_ties(g: Node, wins: Node, loses: Node) -> list[Node]:
    return [where(loses, 0, where(wins, g, g * 0.5)), where(wins, 0, where(loses, g, g * 0.5))]


def _pow_gradient(g: Node, y: Node, a: Node, b: Node) -> list[Node]:
    return [
        where(equal(b, 0), 0, g * b * power(a, b - 1)),
        where(equal(a, 0) & (b >= 0), 0, g * y * log(a)),
    ]


_erf = np.vectorize(math.erf, otypes=[np.float64])

FUNCTIONS = {
    "add": Function(np.add, 2, "fiu", lambda g, y, a, b: [g, g]),
    "sub": Function(np.subtract, 2, "fiu", lambda g, y, a, b: [g, -g]),
    "mul": Function(np.multiply, 2, "fiu", lambda g, y, a, b: [g * b, g * a]),
    "div": Function(_divide, 2, "fiu", lambda g, y, a, b: [g / b, -(g / b) * y], cost=6),
    "fmod": Function(np.fmod, 2, "fiu", lambda g, y, a, b: [g, g * (y - a) / b], EXPENSIVE),
    "pow": Function(np.power, 2, "f", _pow_gradient, EXPENSIVE),
    "maximum": Function(np.maximum, 2, "fiub", lambda g, y, a, b: _share_ties(g, a > b, a < b)),
    "minimum": Function(np.minimum, 2, "fiub", lambda g, y, a, b: _share_ties(g, a < b, a > b)),
    "neg": Function(np.negative, 1, "fiu", lambda g, y, x: [-g]),
    "abs": Function(np.abs, 1, "fiu", lambda g, y, x: [where(x > 0, g, where(x < 0, -g, 0))]),
    "relu": Function(lambda x: np.maximum(x, 0), 1, "fiu", lambda g, y, x: [where(y > 0, g, 0)]),
    "floor": Function(np.floor, 1, "f"),
    "rint": Function(np.rint, 1, "f"),
    "sqrt": Function(np.sqrt, 1, "f", lambda g, y, x: [g * 0.5 / y], cost=6),
    "exp": _smooth(np.exp, lambda g, y, x: g * y),
    "expm1": _smooth(np.expm1, lambda g, y, x: g * (y + 1)),
    "log": _smooth(np.log, lambda g, y, x: g / x),
    "log1p": _smooth(np.log1p, lambda g, y, x: g / (1 + x)),
    "tanh": _smooth(np.tanh, lambda g, y, x: g * (1 - y * y)),
    "sigmoid": _smooth(lambda x: 1 / (1 + np.exp(-x)), lambda g, y, x: g * (y * (1 - y))),
    "erf": _smooth(_erf, lambda g, y, x: g * (exp(-(x * x)) * (2 / math.sqrt(math.pi)))),
    "sin": _smooth(np.sin, lambda g, y, x: g * cos(x)),
    "cos": _smooth(np.cos, lambda g, y, x: -g * sin(x)),
    "tan": _smooth(np.tan, lambda g, y, x: g * (1 + y * y)),
    "asin": _smooth(np.arcsin, lambda g, y, x: g / sqrt(1 - x * x)),
    "acos": _smooth(np.arccos, lambda g, y, x: -g / sqrt(1 - x * x)),
    "atan": _smooth(np.arctan, lambda g, y, x: g / (1 + x * x)),
    "sinh": _smooth(np.sinh, lambda g, y, x: g * apply("cosh", x)),
    "cosh": _smooth(np.cosh, lambda g, y, x: g * apply("sinh", x)),
    "asinh": _smooth(np.arcsinh, lambda g, y, x: g / sqrt(x * x + 1)),
    "acosh": _smooth(np.arccosh, lambda g, y, x: g / sqrt(x * x - 1)),
    "atanh": _smooth(np.arctanh, lambda g, y, x: g / (1 - x * x)),
    "less": Function(np.less, 2, "fiu", result=BOOL),
    "less_equal": Function(np.less_equal, 2, "fiu", result=BOOL),
    "equal": Function(np.equal, 2, "fiub", result=BOOL),
    "not_equal": Function(np.not_equal, 2, "fiub", result=BOOL),
    "logical_and": Function(np.logical_and, 2, "b"),
    "logical_or": Function(np.logical_or, 2, "b"),
    "logical_not": Function(np.logical_not, 1, "b"),
    "where": Function(
        np.where, 3, "fiub", lambda g, y, c, a, b: [None, where(c, g, 0), where(c, 0, g)]
    ),
    "uniform": Function(uniform_from_counter, 3, "i", cost=EXPENSIVE, result=FLOAT32),
}


@dataclass(frozen=True)
class Elementwise(Primitive):
    function: str

    def infer(self, *operands: TensorType) -> TensorType:
        function = FUNCTIONS[self.function]
        require(len(operands) == function.arity, f"{self.function} takes {function.arity} operands")
        last = operands[-1]
        expected = [last] * function.arity
        if self.function == "where":
            expected[0] = TensorType(last.shape, BOOL)
        if list(operands) != expected or last.dtype.kind not in function.kinds:
            raise IRError(f"{self.function} cannot take {' and '.join(map(str, operands))}")
        return last if function.result is None else TensorType(last.shape, function.result)

    def evaluate(self, *operands: Array) -> Any:
        return FUNCTIONS[self.function].numpy(*operands)

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        rule = FUNCTIONS[self.function].gradient
        return rule(cotangent, node, *node.operands) if rule else [None] * len(node.operands)


@dataclass(frozen=True)
class Cast(Primitive):
    """As NumPy's `astype`. It is the only arithmetic on float16 and bfloat16, which are storage."""

    dtype: DType

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        return TensorType(x.shape, self.dtype)

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].astype(self.dtype)

    def gradient(self, node: Node, cotangent: Node) -> Sequence[Node | None]:
        return [cast(cotangent, node.operands[0].dtype)]


def apply(function: str, *operands: Operand) -> Node:
    """Any of FUNCTIONS. Shapes broadcast, and numbers take the dtype of the nodes beside them."""
    nodes = [x for x in operands if isinstance(x, Node)]
    shape = ops.broadcast_shapes(*(x.shape for x in nodes))
    dtype = nodes[-1].dtype

    def tensor(x: Operand) -> Node:
        if isinstance(x, Node):
            return ops.broadcast_to(x, shape)
        if dtype.kind != "f" and not isinstance(x, Symbolic) and not float(x).is_integer():
            raise IRError(f"{x} does not fit a {dtype} tensor")
        return ops.full(shape, x, dtype)

    return Elementwise(function)(*map(tensor, operands))


def cast(x: Node, dtype: DTypeLike) -> Node:
    return x if x.dtype == dtype else Cast(np.dtype(dtype))(x)


def where(condition: Node, if_true: Operand, if_false: Operand) -> Node:
    """One of the two values must be a node, which gives the dtype."""
    require(isinstance(if_true, Node) or isinstance(if_false, Node), "where needs a tensor value")
    return apply("where", condition, if_true, if_false)


def power(base: Operand, exponent: Operand) -> Node:
    """Small whole powers are products, which are exact at zero in every derivative."""
    if isinstance(base, Node) and not isinstance(exponent, Node | Symbolic):
        if exponent == 0.5:
            return sqrt(base)
        if -16 <= exponent <= 16 and exponent == int(exponent):
            return _whole_power(base, int(exponent))
    return apply("pow", base, exponent)


def _whole_power(base: Node, exponent: int) -> Node:
    if exponent < 0:
        return 1 / _whole_power(base, -exponent)
    if exponent < 2:
        return base if exponent else ops.full_like(base, 1)
    half = _whole_power(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def clamp(x: Node, low: Operand | None = None, high: Operand | None = None) -> Node:
    """As `torch.clamp`: at a bound, the whole gradient goes to `x`."""
    x = x if low is None else where(x < low, low, x)
    return x if high is None else where(x > high, high, x)


def uniform(key: Node, salt: Node | int, index: Node) -> Node:
    """float32 in [0, 1): a hash of an integer `key`, a 32-bit `salt` and an integer `index`."""
    if not isinstance(salt, Node):
        salt = ops.constant(np.array(int(salt) % 2**32, np.uint32).view(INT32))
    return apply("uniform", cast(key, INT32), salt, cast(index, INT32))


abs: Builder = partial(apply, "abs")
relu: Builder = partial(apply, "relu")
floor: Builder = partial(apply, "floor")
sqrt: Builder = partial(apply, "sqrt")
exp: Builder = partial(apply, "exp")
expm1: Builder = partial(apply, "expm1")
log: Builder = partial(apply, "log")
log1p: Builder = partial(apply, "log1p")
tanh: Builder = partial(apply, "tanh")
sigmoid: Builder = partial(apply, "sigmoid")
erf: Builder = partial(apply, "erf")
sin: Builder = partial(apply, "sin")
cos: Builder = partial(apply, "cos")
maximum: Builder = partial(apply, "maximum")
minimum: Builder = partial(apply, "minimum")
equal: Builder = partial(apply, "equal")
not_equal: Builder = partial(apply, "not_equal")
