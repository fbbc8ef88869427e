"""Operators between expressions that are already text, in brackets only where they must be."""

from collections.abc import Iterator
from functools import lru_cache

_LOGIC, _COMPARISON, _SUM, _PRODUCT, _ATOM = range(5)
_PRECEDENCE = {
    **dict.fromkeys(["<", "<=", ">=", "==", "!="], _COMPARISON),
    **dict.fromkeys(["+", "-"], _SUM),
    **dict.fromkeys(["*", "/", "//", "%", "@"], _PRODUCT),
}

SIGNS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "logical_and": "&", "logical_or": "|"},
    **{"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="},
}


def infix(left: str, sign: str, right: str) -> str:
    """Python and C rank `&` differently, so the operands of logic are always in brackets."""
    level = _PRECEDENCE.get(sign, _PRODUCT)
    chains = sign in _PRECEDENCE and level >= _SUM
    left = left if _loosest(left) >= level + (not chains) else f"({left})"
    right = right if _loosest(right) > level else f"({right})"
    return f"{left} {sign} {right}"


def prefix(sign: str, operand: str) -> str:
    return f"{sign}({operand})" if operand.startswith("-") else sign + grouped(operand)


def grouped(text: str) -> str:
    return text if _loosest(text) == _ATOM else f"({text})"


@lru_cache(maxsize=1 << 12)
def _loosest(text: str) -> int:
    words = "".join(_outside_brackets(text)).split(" ")  # operands and signs by turns
    return min((_PRECEDENCE.get(sign, _LOGIC) for sign in words[1::2]), default=_ATOM)


def _outside_brackets(text: str) -> Iterator[str]:
    depth = 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if depth == 0:
            yield character
