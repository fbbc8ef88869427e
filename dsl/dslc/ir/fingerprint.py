"""A hash of all that a graph says, which is the same in every process."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np

from dslc.ir.graph import Graph
from dslc.sizes import Symbolic


def fingerprint(graph: Graph) -> str:
    """Origins count, since generated code takes its names from them."""
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    nodes = [
        (_plain(node.op), [numbers[x] for x in node.operands], _plain(node.origin))
        for node in graph.nodes
    ]
    outputs = [(name, numbers[node]) for name, node in graph.outputs.items()]
    return hashlib.sha256(ascii((nodes, outputs)).encode()).hexdigest()


def _plain(value: Any) -> Any:
    """Built-in values, whose text leaves nothing out."""
    match value:
        case int() | str() | float():
            return value
        case tuple() | list():
            return [_plain(each) for each in value]
        case np.dtype():
            return _dtype_name(value)
        case Symbolic():
            return value.terms
        case Graph():
            return fingerprint(value)
        case np.ndarray():
            return value.dtype.name, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if is_dataclass(value):
        names = _field_names(type(value))  # type: ignore[arg-type]
        return type(value).__name__, *(_plain(getattr(value, name)) for name in names)
    return _plain([*value.items()]) if isinstance(value, Mapping) else value


@cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name


@cache
def _field_names(kind: type[Any]) -> list[str]:
    return [each.name for each in fields(kind)]
