"""Which elements of its operands a node reads, inside a nest of loops."""

from collections.abc import Container, Iterator

from dslc.ir import Node
from dslc.ir.affine import Affine
from dslc.ir.primitives.contract import Contract
from dslc.ir.primitives.indexing import Gather, Scatter
from dslc.ir.primitives.packed import Bitcast
from dslc.ir.primitives.reduce import Reduce
from dslc.ir.primitives.view import View
from dslc.ir.types import Shape
from dslc.passes.views import is_padded

Index = tuple[Affine, ...]  # for each axis of a node, a function of the loops


def own_loops(node: Node) -> tuple[Shape, tuple[int, ...], Index]:
    """The loops that compute a node alone: their sizes, the inner ones, and the node's index.

    A scatter's index is that of its updates. No loop has size 1.
    """
    shape, summed = node.shape, []
    match node.op:
        case Reduce(_, axes):
            shape, summed = node.operands[0].shape, list(axes)
        case Contract(left, _, result):
            sizes = zip(left, node.operands[0].shape, strict=True)
            shape += tuple(size for letter, size in sizes if letter not in result)
            summed = list(range(node.ndim, len(shape)))
        case Scatter():
            shape, summed = node.operands[1].shape, list(range(node.operands[2].ndim))
    real = [axis for axis, size in enumerate(shape) if size != 1]
    positions = [Affine.along(real.index(a)) if a in real else Affine() for a in range(len(shape))]
    kept = [p for a, p in enumerate(positions) if a not in summed or isinstance(node.op, Scatter)]
    inner = tuple(real.index(axis) for axis in summed if axis in real)
    return tuple(shape[axis] for axis in real), inner, tuple(kept)


def operand_indices(node: Node, index: Index, inner: tuple[int, ...]) -> list[Index | None]:
    """Where each operand is read. None stands for places that the data decides."""
    loops = map(Affine.along, inner)

    def summed(size: int) -> Affine:
        return Affine() if size == 1 else next(loops)

    match node.op:
        case View():
            return [tuple(position.substitute(index) for position in node.op.index)]
        case Reduce(_, axes):
            kept = iter(index)
            sizes = enumerate(node.operands[0].shape)
            return [tuple(summed(size) if axis in axes else next(kept) for axis, size in sizes)]
        case Contract(left, right, result):
            at = dict(zip(result, index, strict=True))
            letters = zip(left, node.operands[0].shape, strict=True)
            at |= {letter: summed(size) for letter, size in letters if letter not in result}
            return [tuple(at[letter] for letter in subscript) for subscript in (left, right)]
        case Bitcast():
            return [None]
        case Gather():
            return [None, *(index[: x.ndim] for x in node.operands[1:])]
        case Scatter():
            return [None, index, *(index[: x.ndim] for x in node.operands[2:])]
    return [index] * len(node.operands)


def reads(
    node: Node, index: Index, inner: tuple[int, ...], sources: Container[Node]
) -> Iterator[tuple[Node, Index | None]]:
    """The sources that a node's expression reads, and where. A padded read counts as unknown."""
    seen = set()
    pending: list[tuple[Node, Index | None]] = [(node, index)]
    while pending:
        user, at = pending.pop()
        places = [None] * len(user.operands) if at is None else operand_indices(user, at, inner)
        for operand, place in zip(user.operands, places, strict=True):
            read = operand, None if at is None or is_padded(user) else place
            if read not in seen:
                seen.add(read)
                if operand in sources:
                    yield read
                else:
                    pending.append(read)
