"""Orders the steps of a fused graph, so that state can be updated in place and little is live."""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise

from dslc.ir import Graph, Node
from dslc.ir.primitives.call import Call, Result
from dslc.ir.primitives.collective import Collective
from dslc.ir.primitives.view import Reshape
from dslc.sizes import estimate


def storage_of(node: Node) -> Node:
    """The node whose memory holds this one."""
    while isinstance(node.op, Reshape):
        node = node.operands[0]
    return node


def producer_of(node: Node) -> Node:
    node = storage_of(node)
    return node.operands[0] if isinstance(node.op, Result) else node


def is_step(node: Node) -> bool:
    return isinstance(node.op, Call | Collective)


def schedule(graph: Graph, better_after: Mapping[Node, set[Node]]) -> list[Node]:
    """Each step comes after what it reads and, where that allows, after its `better_after`."""
    steps = list(filter(is_step, graph.nodes))
    needs = {step: set(filter(is_step, map(producer_of, step.operands))) for step in steps}
    turns = {step: step.op.turn for step in steps if isinstance(step.op, Collective)}
    for earlier, later in pairwise(sorted(turns, key=turns.__getitem__)):
        needs[later].add(earlier)
    waits = {step: needs[step] | better_after.get(step, set()) for step in steps}
    followers = defaultdict(list)
    for step in steps:
        for earlier in waits[step]:
            followers[earlier].append(step)

    outputs = set(map(storage_of, graph.outputs.values()))
    rank = {step: (not _frees_memory(step, graph, outputs), n) for n, step in enumerate(steps)}
    ready = sorted(rank[step] for step in steps if not waits[step])
    order: dict[Node, None] = {}
    while len(order) < len(steps):
        if ready:
            step = steps[heapq.heappop(ready)[1]]
        else:  # the preferences form a cycle
            step = next(s for s in steps if s not in order and needs[s] <= order.keys())
        order[step] = None
        for follower in followers[step]:
            waits[follower].discard(step)
            if not waits[follower] and follower not in order:
                heapq.heappush(ready, rank[follower])
    return list(order)


def _frees_memory(step: Node, graph: Graph, outputs: set[Node]) -> bool:
    """Such steps go first: a weight's gradient is best taken while its operands are in cache."""
    read = sum(estimate(x.type.nbytes) for x in step.operands if is_step(producer_of(x)))
    results = graph.users[step] if isinstance(step.op, Call) else [step]
    return 2 * sum(estimate(x.type.nbytes) for x in results if x not in outputs) <= read
