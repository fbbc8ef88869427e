"""Sub-networks. They have no `build`, since it is `walk` that builds the layers inside."""

from typing import Literal

from pydantic import Field

from dslc.layers.base import Layer, Manual
from dslc.options import Count, Name


class Block(Layer):
    """A sub-network from `blocks`, whose value is that of its last layer."""

    manual = Manual(
        "one input for each of the block's `inputs`",
        "`<inner layer>.<name>`; with `repeat`, `<copy>.<inner layer>.<name>`",
        torch="nn.Module, nn.ModuleList",
        paddle="nn.Layer, nn.LayerList",
    )
    floats_only = False

    kind: Literal["block"]
    block: Name
    repeat: Count | None = Field(
        None, description="Chains copies through the first input. All of them get the others."
    )
    recompute: bool = Field(
        False, description="Training keeps only each copy's inputs, and computes the rest again."
    )
