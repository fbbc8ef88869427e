"""Reverse-mode differentiation, as a graph transform. Its results can be differentiated again."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from dslc.autodiff.recomputing import Recomputed, second_copies
from dslc.autodiff.scan import scan_gradient
from dslc.ir import Node, ops
from dslc.ir.graph import postorder
from dslc.ir.origin import origin_scope
from dslc.ir.primitives.call import Call, Result
from dslc.ir.primitives.scan import Scan
from dslc.ir.rewrite import representatives
from dslc.ir.types import require


def gradients(y: Node, xs: Sequence[Node]) -> list[Node]:
    """The gradient of `sum(y)` with respect to each of `xs`, which may be any float nodes."""
    return backpropagate([(y, ops.full_like(y, 1))], xs)


def backpropagate(seeds: Sequence[tuple[Node, Node]], xs: Sequence[Node]) -> list[Node]:
    """The cotangents of `xs`, given pairs of a node and its cotangent."""
    order = postorder(node for node, _ in seeds)
    # Equal nodes pool their cotangents, so that nested derivatives go back through each once.
    pooled = representatives(order, distinct=set(xs))
    active = set(xs)
    for node in order:
        differentiable = node.dtype.kind == "f" or isinstance(node.op, Call)
        if differentiable and not active.isdisjoint(node.operands):
            active.add(node)

    cotangents: dict[Node, Node] = {}
    again: dict[Node, Node] = {}  # the copies that gradients read, of what is recomputed
    of_results: dict[Node, dict[str, Node]] = defaultdict(dict)

    def accumulate(node: Node, cotangent: Node | None) -> None:
        if cotangent is not None and node in active:
            assert cotangent.type == node.type, f"{cotangent} is no cotangent of {node}"
            node = pooled[node]
            cotangents[node] = cotangents[node] + cotangent if node in cotangents else cotangent

    for node, seed in seeds:
        accumulate(node, seed)
    for node in reversed(order):
        if (node not in cotangents and node not in of_results) or active.isdisjoint(node.operands):
            continue
        with origin_scope(replace(node.origin, stage="backward")):
            if isinstance(node.op, Result):
                results, name = of_results[pooled[node.operands[0]]], node.op.name
                results[name] = (
                    results[name] + cotangents[node] if name in results else cotangents[node]
                )
                continue
            if isinstance(node.op, Recomputed):
                again |= second_copies(node, cotangents[node], again)
            read = again.get(node, node)
            if isinstance(node.op, Scan):
                wanted = [operand in active for operand in node.operands]
                parts = scan_gradient(node.op, read, of_results[node], wanted, backpropagate)
            else:
                require(node in cotangents, "a fused kernel has no gradient")
                parts = node.op.gradient(read, cotangents[node])
            for operand, part in zip(node.operands, parts, strict=True):
                accumulate(operand, part)
    return [cotangents[x] if x in cotangents else ops.full_like(x, 0) for x in xs]
