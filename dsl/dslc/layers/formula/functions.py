"""The functions of a formula. Their parameters are named as in `torch`."""

from collections.abc import Callable

from dslc.autodiff import gradients
from dslc.ir import Node, ops
from dslc.ir.graph import postorder
from dslc.layers import shapes
from dslc.layers.base import axis_of
from dslc.layers.formula.values import (
    Value,
    condition,
    described,
    flag,
    floats,
    number,
    tensors,
    whole,
    wholes,
)
from dslc.layers.scope import Scope
from dslc.nn import activations, random
from dslc.options import OptionError

HIGHEST_DERIVATIVE = 6  # the graph about triples with each order
MOST_EINSUM_OPERANDS = 16

Function = Callable[..., Node]
_as_condition = condition  # `where` has a parameter of that name


def _unary(function: Callable[[Node], Node]) -> Function:
    return lambda scope, /, input: function(floats(scope, input))


def _binary(function: Callable[[Node, Node], Node]) -> Function:
    return lambda scope, /, input, other: function(*tensors(scope, input, other))


def _reduction(function: Function, floating: bool = False) -> Function:
    def reduce(scope: Scope, /, input: Value, dim: Value = None, keepdim: Value = False) -> Node:
        (x,) = tensors(scope, input, floating=floating)
        axes = None if dim in (None, ()) else shapes.distinct_axes(wholes(dim), x.ndim)
        return function(x, axes, flag(keepdim))

    return reduce


def _tensor(scope: Scope, value: Value) -> Node:
    return value if isinstance(value, Node) else floats(scope, value)


def leaky_relu(scope: Scope, /, input: Value, negative_slope: Value = 0.01) -> Node:
    return activations.leaky_relu(floats(scope, input), number(negative_slope))


def gelu(scope: Scope, /, input: Value, approximate: Value = "none") -> Node:
    if approximate not in ("none", "tanh"):
        raise OptionError('approximate must be "none" or "tanh"')
    return activations.gelu(floats(scope, input), str(approximate))


def softplus(scope: Scope, /, input: Value, beta: Value = 1.0, threshold: Value = 20.0) -> Node:
    return activations.softplus(floats(scope, input), number(beta), number(threshold))


def softmax(scope: Scope, /, input: Value, dim: Value = -1) -> Node:
    x = floats(scope, input)
    return activations.softmax(x, axis_of(whole(dim), x.ndim))


def clamp(scope: Scope, /, input: Value, min: Value = None, max: Value = None) -> Node:
    if min is None and max is None:
        raise OptionError("needs min, max or both")
    x, *bounds = tensors(scope, input, *(bound for bound in (min, max) if bound is not None))
    return ops.clamp(x, None if min is None else bounds[0], None if max is None else bounds[-1])


def where(scope: Scope, /, condition: Value, input: Value, other: Value) -> Node:
    return ops.where(_as_condition(condition), *tensors(scope, input, other))


def cumsum(scope: Scope, /, input: Value, dim: Value) -> Node:
    (x,) = tensors(scope, input)
    return ops.cumsum(x, axis_of(whole(dim), x.ndim))


def arange(scope: Scope, start: Value, end: Value = None, /) -> Node:
    first, stop = (0, whole(start)) if end is None else (whole(start), whole(end))
    if stop <= first:
        raise OptionError("the range is empty")
    return ops.cast(ops.iota(stop - first), scope.dtype) + first


def reshape(scope: Scope, /, input: Value, shape: Value) -> Node:
    return shapes.reshape(_tensor(scope, input), wholes(shape))


def transpose(scope: Scope, /, input: Value, dim0: Value, dim1: Value) -> Node:
    x = _tensor(scope, input)
    return ops.swapaxes(x, axis_of(whole(dim0), x.ndim), axis_of(whole(dim1), x.ndim))


def einsum(scope: Scope, equation: Value, /, *operands: Value) -> Node:
    if not isinstance(equation, str):
        raise OptionError(f"expected an equation in quotes, not {described(equation)}")
    if not 1 <= len(operands) <= MOST_EINSUM_OPERANDS:
        raise OptionError(f"takes 1 to {MOST_EINSUM_OPERANDS} tensors")
    return ops.einsum(equation, *tensors(scope, *operands, floating=True))


def randn_like(scope: Scope, /, input: Value) -> Node:
    x = floats(scope, input)
    if scope.mode.key is None or scope.layer in scope.mode.noiseless:
        return ops.full_like(x, 0)
    return random.normal(*(ops.cast(scope.uniform(x.shape), x.dtype) for _ in range(2)))


def derivative(scope: Scope, /, y: Value, x: Value, n: Value = 1) -> Node:
    if not (isinstance(x, Node) and x.dtype.kind == "f"):
        raise OptionError("can only differentiate with respect to a floating-point tensor")
    result, variable, orders = floats(scope, y), scope.unscaled(x), scope.builder.derivative_orders
    sources = postorder([result])
    if variable not in sources and not any(node in orders for node in sources):
        advice = "name an input, layer or parameter, and slice afterwards: d(u, x)[:, 0]"
        raise OptionError(f"the first argument is not computed from the second; {advice}")
    order = max(orders.get(node, 0) for node in sources) + whole(n)
    if whole(n) < 1 or order > HIGHEST_DERIVATIVE:
        raise OptionError(f"n must be from 1 to {HIGHEST_DERIVATIVE}, counting nested derivatives")
    for _ in range(whole(n)):
        (result,) = gradients(result, [variable])
    orders[result] = order
    return result


FUNCTIONS: dict[str, Function] = {
    "relu": _unary(ops.relu),
    "leaky_relu": leaky_relu,
    "sigmoid": _unary(ops.sigmoid),
    "tanh": _unary(ops.tanh),
    "gelu": gelu,
    "silu": _unary(activations.silu),
    "softplus": softplus,
    "softmax": softmax,
    "abs": _unary(ops.abs),
    "exp": _unary(ops.exp),
    "log": _unary(ops.log),
    "sqrt": _unary(ops.sqrt),
    "sin": _unary(ops.sin),
    "cos": _unary(ops.cos),
    "erf": _unary(ops.erf),
    "minimum": _binary(ops.minimum),
    "maximum": _binary(ops.maximum),
    "clamp": clamp,
    "where": where,
    "sum": _reduction(ops.sum),
    "mean": _reduction(ops.mean, floating=True),
    "amax": _reduction(ops.amax),
    "cumsum": cumsum,
    "arange": arange,
    "reshape": reshape,
    "transpose": transpose,
    "einsum": einsum,
    "detach": _unary(ops.detach),
    "randn_like": randn_like,
    "d": derivative,
}
