"""Where in the model a node comes from, for errors, profiles, drawings and generated names."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Literal

Stage = Literal["forward", "backward", "update"]


@dataclass(frozen=True, slots=True)
class Origin:
    layer: str = ""
    part: str = ""  # of the layer, such as `self_attn.scores`
    stage: Stage = "forward"

    @property
    def words(self) -> str:
        """To make a name from."""
        return " ".join(filter(None, [self.layer, self.part, self.stage.replace("forward", "")]))


_current: ContextVar[Origin] = ContextVar("origin", default=Origin())  # noqa: B039  (frozen)
current_origin = _current.get


@contextmanager
def origin_scope(origin: Origin) -> Iterator[None]:
    """Nodes made inside have this origin."""
    token = _current.set(origin)
    try:
        yield
    finally:
        _current.reset(token)


def layer_scope(layer: str) -> AbstractContextManager[None]:
    return origin_scope(Origin(layer))


def part_scope(part: str) -> AbstractContextManager[None]:
    """A part of the current layer, or of its current part."""
    outer = current_origin()
    return origin_scope(replace(outer, part=".".join(filter(None, [outer.part, part]))))


def in_common(origins: Sequence[Origin]) -> Origin:
    """What is true of them all: `norm1` and `norm2` are both `norm`."""

    def shared(names: set[str]) -> str:
        stems = names if len(names) == 1 else {re.sub(r"\d+", "", name) for name in names}
        return stems.pop() if len(stems) == 1 else ""

    stages = {each.stage for each in origins}
    return Origin(
        shared({each.layer for each in origins}),
        shared({each.part for each in origins}),
        stages.pop() if len(stages) == 1 else "forward",
    )
