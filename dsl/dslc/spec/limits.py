"""How large a spec may be. This reads the raw JSON, so that it refuses before any work is done."""

from collections.abc import Iterator
from typing import Any

from dslc.spec.document import child, items
from dslc_runtime.problems import JsonPath, Problem

MOST_LAYERS = 10_000
MOST_FORMULA_CHARACTERS = 250_000
MOST_NESTED_BLOCKS = 16
MOST_LISTED = 1_000  # inputs, outputs, terms of the loss, phases, blocks

_Placed = tuple[JsonPath, Any]  # a layer


def exceeded(root: dict[str, Any]) -> Iterator[Problem]:
    """Take only the first: the walk goes on for as long as the spec is too large."""
    for key in ("inputs", "outputs", "loss", "optimizer", "blocks"):
        if isinstance(root.get(key), list | dict) and len(root[key]) > MOST_LISTED:
            yield Problem((key,), f"lists over {MOST_LISTED:,}; shorten it")
    blocks = root["blocks"] if isinstance(root.get("blocks"), dict) else {}
    bodies = [((), root), *((("blocks", name), block) for name, block in blocks.items())]
    written = ((layer, 1) for body in bodies for layer in _layers_of(*body))
    yield from _too_much(written, "")
    built: list[tuple[_Placed, int]] = []
    yield from _expand((), root, blocks, (), 1, built)
    yield from _too_much(iter(built), "with blocks repeated, ")


def _layers_of(path: JsonPath, body: Any) -> Iterator[_Placed]:
    return (((*path, "layers", n), x) for n, x in enumerate(items(child(body, "layers"))))


def _expand(
    path: JsonPath,
    body: Any,
    blocks: dict[str, Any],
    within: tuple[str, ...],
    copies: int,
    built: list[tuple[_Placed, int]],
) -> Iterator[Problem]:
    """Add each layer to `built` with its number of copies, until there are too many."""
    for place, layer in _layers_of(path, body):
        if len(built) > MOST_LAYERS:
            return
        built.append(((place, layer), copies))
        name, repeat = child(layer, "block"), child(layer, "repeat")
        if not isinstance(name, str) or name not in blocks:
            continue
        chain = (*within, name)
        if name in within:
            yield Problem((*place, "block"), f"a block contains itself: {' → '.join(chain)}")
        elif len(chain) > MOST_NESTED_BLOCKS:
            yield Problem((*place, "block"), f"blocks nest over {MOST_NESTED_BLOCKS} deep")
        else:
            inner = copies * (max(repeat, 1) if isinstance(repeat, int) else 1)
            yield from _expand(("blocks", name), blocks[name], blocks, chain, inner, built)


def _too_much(layers: Iterator[tuple[_Placed, int]], lead: str) -> Iterator[Problem]:
    count = characters = 0
    for (path, layer), copies in layers:
        formula = child(layer, "formula")
        count += copies
        characters += copies * len(formula) if isinstance(formula, str) else 0
        if count > MOST_LAYERS:
            yield Problem(path, f"{lead}there are over {MOST_LAYERS:,} layers; use fewer")
        if characters > MOST_FORMULA_CHARACTERS:
            message = f"the formulas have over {MOST_FORMULA_CHARACTERS:,} characters in all"
            yield Problem((*path, "formula"), f"{lead}{message}; shorten them")
        if len(items(child(layer, "inputs"))) > MOST_LISTED:
            yield Problem((*path, "inputs"), f"lists over {MOST_LISTED:,}; shorten it")
