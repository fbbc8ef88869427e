"""Sub-networks."""

from typing import Literal

from pydantic import Field

from dslc.ir import Node
from dslc.layers.base import Layer, Manual
from dslc.layers.scope import Scope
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

    def build(self, scope: Scope, x: Node, *others: Node) -> Node:
        if self.repeat is None:
            return scope.builder.run_block(self.block, scope, [x, *others])
        for copy in range(self.repeat):
            x = scope.builder.run_block(self.block, scope.child(str(copy)), [x, *others])
        return x
