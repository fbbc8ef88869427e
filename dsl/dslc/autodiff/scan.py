"""The gradient of a scan: another scan, which runs the other way over what the first one saved."""

from collections.abc import Callable, Mapping, Sequence

from dslc.ir import ops
from dslc.ir.affine import Affine
from dslc.ir.graph import Node, postorder
from dslc.ir.primitives.call import result
from dslc.ir.primitives.contract import LETTERS, Contract
from dslc.ir.primitives.scan import Scan, scan
from dslc.ir.primitives.view import View

Backpropagate = Callable[[Sequence[tuple[Node, Node]], Sequence[Node]], list[Node]]


def scan_gradient(
    op: Scan,
    call: Node,
    cotangents: Mapping[str, Node],
    wanted: Sequence[bool],
    backpropagate: Backpropagate,
) -> Sequence[Node | None]:
    """The cotangents of the `wanted` operands, from those of some results."""
    operands = dict(zip(op.names, call.operands, strict=True))
    inputs, outputs = op.body.inputs, op.body.outputs
    asked = [name for name, want in zip(op.names, wanted, strict=True) if want and name in inputs]
    carries = [name for name in op.carries if operands[name].dtype.kind == "f"]
    sequences = [name for name in asked if name in op.sequences]
    fixed = [name for name in asked if name not in op.sequences and name not in outputs]

    # Differentiate one step. Its values and incoming cotangents are bound further down.
    incoming = {
        name: ops.input(name, outputs[name].shape, outputs[name].dtype)
        for name in dict.fromkeys([*carries, *cotangents])
    }
    sources = [name for name in carries + sequences + fixed if name in inputs]
    seeds = [(outputs[name], cotangent) for name, cotangent in incoming.items()]
    of_step = dict(zip(sources, backpropagate(seeds, [inputs[n] for n in sources]), strict=True))

    # The nodes of a step whose values over all time are at hand.
    history = {outputs[name]: result(call, name) for name in outputs if name not in operands}
    history |= {inputs[name]: operands[name] for name in op.sequences if name in inputs}
    history |= {incoming[name]: cotangents[name] for name in cotangents if name not in operands}
    invariant = {x: operands[n] for n, x in inputs.items() if x not in history and n not in outputs}

    # A weight's gradient is a product in each step. It is faster as one product over all of them.
    products = {name: of_step[name] for name in fixed if _is_product(of_step[name])}
    totals = [name for name in fixed if name not in products]
    stacked = [of_step[name] for name in sequences]
    for product in products.values():
        stacked += [x for x in map(_viewed, _viewed(product).operands) if x not in history]

    def step(state: list[Node], slices: list[Node]) -> tuple[list[Node], list[Node]]:
        bound = invariant | dict(zip(history, slices, strict=True))
        bound |= {incoming[name]: x for name, x in zip(carries, state, strict=False)}
        for node in postorder(of_step.values(), known=bound):
            bound[node] = node.with_operands(bound[x] for x in node.operands)
        following = [
            bound[of_step[name]] if name in of_step else ops.full_like(operands[name], 0)
            for name in carries
        ]
        sums = zip(totals, state[len(carries) :], strict=True)
        following += [total + bound[of_step[name]] for name, total in sums]
        return following, [bound[x] for x in stacked]

    initial = [
        cotangents.get(name) or ops.full_like(operands[name], 0) for name in carries + totals
    ]
    final, stacks = scan(step, initial, list(history.values()), not op.reverse, op.length)
    history |= dict(zip(stacked, stacks, strict=True))

    gradients = dict(zip(carries + totals, final, strict=True))
    gradients |= {name: history[of_step[name]] for name in sequences}
    gradients |= {name: _sum_over_time(x, history.__getitem__) for name, x in products.items()}
    return [gradients.get(name) for name in op.names]


def _viewed(node: Node) -> Node:
    while isinstance(node.op, View):
        node = node.operands[0]
    return node


def _is_product(node: Node) -> bool:
    return isinstance(_viewed(node).op, Contract)


def _sum_over_time(node: Node, history: Callable[[Node], Node]) -> Node:
    """The sum over all steps of a product, or of a view of one."""
    if not isinstance(node.op, Contract):
        return node.with_operands([_sum_over_time(node.operands[0], history)])
    time = next(letter for letter in LETTERS if letter not in node.op.left + node.op.right)
    operands = (_over_time(operand, history) for operand in node.operands)
    return Contract(time + node.op.left, time + node.op.right, node.op.result)(*operands)


def _over_time(node: Node, history: Callable[[Node], Node]) -> Node:
    if not isinstance(node.op, View):
        return history(node)
    stack = _over_time(node.operands[0], history)
    shifted = [Affine.along(axis + 1) for axis in range(node.ndim)]
    index = [Affine.along(0), *(position.substitute(shifted) for position in node.op.index)]
    return ops.view(stack, (stack.shape[0], *node.shape), index, node.op.fill)
