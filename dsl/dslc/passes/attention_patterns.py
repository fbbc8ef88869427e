"""Finds attention that is spelled out as products and a softmax, as it is in an ONNX file."""

import math
from collections.abc import Callable

from dslc.ir import Graph, Node, ops
from dslc.ir.primitives.contract import Contract
from dslc.ir.primitives.custom import CustomGradient
from dslc.ir.primitives.elementwise import Elementwise
from dslc.ir.primitives.leaves import Constant, Fill
from dslc.ir.rewrite import rebuild
from dslc.nn.activations import softmax_axis
from dslc.nn.dot_product import Attention
from dslc.passes.views import as_view, strides

BATCH_LETTERS = "abcefghij"


def recognise_attention(graph: Graph, is_wanted: Callable[[Node], bool]) -> Graph:
    """Only where nothing else reads the weights: a gradient does, or they may be an output."""
    outputs = set(graph.outputs.values())
    ends = {
        users[0]
        for x, users in graph.users.items()
        if isinstance(x.op, CustomGradient) and x not in outputs and len(users) == 1
        if isinstance(users[0].op, Contract) and users[0].operands[0] is x
    }

    def replaced(old: Node, node: Node) -> Node:
        found = _attention(node) if old in ends else None
        return found if found and is_wanted(as_view(found)[0]) else node

    return rebuild(graph, replaced) if ends else graph


def _attention(mixed: Node) -> Node | None:
    """What equals `softmax(scale * queries @ keys + bias) @ values`, if this is that."""
    weights, values = mixed.operands
    if not _is_batch_of_products(mixed) or softmax_axis(weights) != weights.ndim - 1:
        return None
    scores, terms = weights.operands[1], {}
    if scores.op == Elementwise("add"):
        scores, terms["bias"] = sorted(
            scores.operands, key=lambda x: not _is_batch_of_products(_unscaled(x)[0])
        )
    scores, scale = _unscaled(scores)
    if not _is_batch_of_products(scores) or scores.ndim - 2 > len(BATCH_LETTERS):
        return None
    (queries, of_queries), (keys, of_keys) = map(_unscaled, scores.operands)

    # The output lies as the queries do, so that merging its heads copies nothing.
    *leading, time, features = range(queries.ndim)
    steps = strides(queries)
    order = [*sorted([*leading, time], key=lambda axis: -(steps[axis] or math.inf)), features]
    letters = BATCH_LETTERS[:time] + "qd"
    axes = "".join(letters[axis] for axis in order)
    tensors = [ops.permute(x, order) for x in (queries, ops.swapaxes(keys, -1, -2), values)]
    pairs = [*(axis for axis in order if axis < time), time, features]
    attention = Attention(axes, "", scale * of_queries * of_keys, tuple(terms), "output")
    found = attention(*tensors, *(ops.permute(x, pairs) for x in terms.values()))
    return ops.permute(found, [axes.index(letter) for letter in letters])


def _is_batch_of_products(x: Node) -> bool:
    """Whether it is `a @ b`, with neither broadcast."""
    if not isinstance(op := x.op, Contract) or min(len(op.left), len(op.result)) < 2:
        return False
    batch, rows, columns, depth = op.result[:-2], op.result[-2], op.result[-1], op.left[-1]
    return (op.left, op.right) == (batch + rows + depth, batch + depth + columns)


def _unscaled(x: Node) -> tuple[Node, float]:
    """What `x` is a constant multiple of, and the multiple."""
    if x.op in (Elementwise("mul"), Elementwise("div")):
        a, b = x.operands
        is_product = x.op == Elementwise("mul")
        for tensor, other in [(a, b), (b, a)] if is_product else [(a, b)]:
            if number := _number(other):
                inner, scale = _unscaled(tensor)
                return inner, scale * number if is_product else scale / number
    return x, 1.0


def _number(x: Node) -> float | None:
    match as_view(x)[0].op:
        case Fill(float() as value) if math.isfinite(value):
            return value
        case Constant(values) if values.size == 1 and math.isfinite(values.item()):
            return float(values.item())
    return None
