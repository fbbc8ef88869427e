"""The first pass over a repeated block, which lists every copy but need not build them all."""

from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TypeVar

from dslc.ir import Node
from dslc.layers.builder import Builder
from dslc.layers.repeating import BuildCopy
from dslc.layers.scope import Scope

T = TypeVar("T")


def survey_copies(build: BuildCopy, count: int, scope: Scope, x: Node, *others: Node) -> Node:
    """Once a copy keeps the shape, the rest are listed as it is, and its nodes stand for theirs."""
    builder, prefix = scope.builder, f"{scope.path}."
    # Shared parameters and clashing names are checked copy by copy.
    taken = chain(builder.values, builder.parameters)
    are_alike = scope.owner == scope.path and not any(name.startswith(prefix) for name in taken)
    checks = len(builder.index_uses), len(builder.derivative_orders)
    for copy in range(count):
        given, x = x, build(scope.child(str(copy)), x, *others)
        are_alike &= checks == (len(builder.index_uses), len(builder.derivative_orders))
        if are_alike and copy > 0 and x.type == given.type:
            _list_later_copies(builder, prefix, copy, count)
            break
    return x


def _list_later_copies(builder: Builder, prefix: str, built: int, count: int) -> None:
    def of_built(table: dict[str, T]) -> list[tuple[str, T]]:
        return [each for each in table.items() if each[0].startswith(f"{prefix}{built}.")]

    shifts = [partial(_shifted, prefix, places) for places in range(1, count - built)]

    def extend(table: dict[str, T]) -> None:
        found = of_built(table)
        table.update((shift(name), value) for shift in shifts for name, value in found)

    extend(builder.initializers)
    extend(builder.values)
    extend(builder.paths)
    extend(builder.outermost)
    extend(builder.implied)
    parameters, aliases = of_built(builder.parameters), of_built(builder.aliases)
    rows = [row for row in builder.summary if row.name.startswith(f"{prefix}{built}.")]
    for shift in shifts:
        builder.aliases |= {shift(alias): shift(name) for alias, name in aliases}
        for name, each in parameters:
            builder.parameters[shift(name)] = replace(
                each, name=shift(name), layer=shift(each.layer)
            )
        for row in rows:
            inputs = tuple(map(shift, row.inputs))
            builder.summary.append(replace(row, name=shift(row.name), inputs=inputs))


def _shifted(prefix: str, places: int, name: str) -> str:
    """A name inside a copy, for one that is some places later."""
    if not name.startswith(prefix):
        return name
    number, _, rest = name.removeprefix(prefix).partition(".")
    return f"{prefix}{int(number) + places}.{rest}"
