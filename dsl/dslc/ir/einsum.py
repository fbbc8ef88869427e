"""General einsum and matmul, spelled as Contract and Reduce."""

import re

from dslc.ir import ops
from dslc.ir.graph import Node
from dslc.ir.primitives.contract import LETTERS, Contract
from dslc.ir.types import IRError, require

_SUBSCRIPT = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def einsum(equation: str, *operands: Node) -> Node:
    """As `numpy.einsum`. Operands are contracted from left to right."""
    subscripts, result = _spell_out(equation, operands)
    sizes: dict[str, int] = {}
    for subscript, x in zip(subscripts, operands, strict=True):
        for letter, size in zip(subscript, x.shape, strict=True):
            if sizes.get(letter, 1) == 1:
                sizes[letter] = size
            elif size not in (1, sizes[letter]):
                listed = " and ".join(str(list(x.shape)) for x in operands)
                raise IRError(f"the shapes {listed} do not fit {equation!r}")
    terms = [_plain(subscript, x, sizes) for subscript, x in zip(subscripts, operands, strict=True)]

    (left, a), *rest = terms
    while rest:
        (right, b), *rest = rest
        later = result + "".join(subscript for subscript, _ in rest)
        left, a = _sum_out(left, a, right + later)
        right, b = _sum_out(right, b, left + later)
        kept = "".join(letter for letter in dict.fromkeys(later) if letter in left + right)
        left, a = kept, Contract(left, right, kept)(a, b)
    left, a = _sum_out(left, a, result)
    return ops.permute(a, [left.index(letter) for letter in result])


def matmul(a: Node, b: Node) -> Node:
    """As `numpy.matmul`."""
    fits = min(a.ndim, b.ndim) > 0 and a.shape[-1] == b.shape[max(b.ndim - 2, 0)]
    require(fits, f"the shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    rows, columns = "m" * (a.ndim > 1), "n" * (b.ndim > 1)
    return einsum(f"...{rows}k,...k{columns}->...{rows}{columns}", a, b)


def _spell_out(equation: str, operands: tuple[Node, ...]) -> tuple[list[str], str]:
    """Subscripts with letters in the place of each ellipsis, and an explicit result."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    subscripts = given.split(",")
    well_formed = all(_SUBSCRIPT.fullmatch(subscript) for subscript in [*subscripts, result])
    require(well_formed, f"{equation!r} is no einsum equation")
    require(len(subscripts) == len(operands), f"{equation!r} needs {len(subscripts)} operands")
    if not arrow:
        result = "..." + "".join(sorted(c for c in LETTERS if given.count(c) == 1))
    spare = [letter for letter in LETTERS if letter not in equation]
    widest, spelled = "", []
    for subscript, x in zip(subscripts, operands, strict=True):
        hidden = "".join(spare[: max(0, x.ndim - len(subscript.replace("...", "")))])[::-1]
        spelled.append(subscript.replace("...", hidden))
        require(len(spelled[-1]) == x.ndim, f"{subscript!r} does not fit {list(x.shape)}")
        widest = max(widest, hidden, key=len)
    result = result.replace("...", widest)
    known = len(set(result)) == len(result) and set(result) <= set("".join(spelled))
    require(known, f"the result of {equation!r} repeats a letter or has an unknown one")
    return spelled, result


def _plain(subscript: str, x: Node, sizes: dict[str, int]) -> tuple[str, Node]:
    """An operand without its broadcast axes, and with diagonals taken."""
    real = [size == sizes[letter] for letter, size in zip(subscript, x.shape, strict=True)]
    x = x[tuple(slice(None) if keep else 0 for keep in real)]
    subscript = "".join(letter for letter, keep in zip(subscript, real, strict=True) if keep)
    for axis in reversed(range(x.ndim)):
        first = subscript.index(subscript[axis])
        if first != axis:
            diagonal = ops.equal(ops.positions(x.shape, first), ops.positions(x.shape, axis))
            x = ops.sum(ops.where(diagonal, x, 0), axis)
            subscript = subscript[:axis] + subscript[axis + 1 :]
    return subscript, x


def _sum_out(subscript: str, x: Node, needed: str) -> tuple[str, Node]:
    lone = [axis for axis, letter in enumerate(subscript) if letter not in needed]
    return "".join(letter for letter in subscript if letter in needed), ops.sum(x, lone)
