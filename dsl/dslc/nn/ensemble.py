"""Networks that differ only in their weights, as one network whose values are their mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dslc.ir import Graph, Node, layer_scope, ops
from dslc.ir.batching import batched
from dslc.nn.network import Forward, LayerSummary, Mode, Network, Parameter, Port
from dslc_runtime.problems import OptionError

_MEMBER = "@member"


def member_number() -> Node:
    """Within one member's graph. `Ensemble.stacked` gives it its values."""
    return ops.input(_MEMBER, (), np.int32)


@dataclass(frozen=True)
class Ensemble:
    """Implements `Network`. Each parameter has a first axis of members, unless it is fitted."""

    member: Network
    size: int
    folds: int | None = None  # member `m` does not train on fold `m % folds`

    @property
    def name(self) -> str:
        return self.member.name

    @property
    def inputs(self) -> Sequence[Port]:
        return self.member.inputs

    @cached_property
    def parameters(self) -> Sequence[Parameter]:
        return [each.stacked(self.size) for each in self.member.parameters]

    @cached_property
    def stacks(self) -> dict[str, Node]:
        """The inputs through which the members' own parameters are read."""
        stacks = {}
        for each in self.parameters:
            if not each.fitted:
                with layer_scope(each.layer):
                    stacks[each.name] = ops.input(each.name, each.shape, each.dtype)
        return stacks

    def summary(self, rows: int) -> list[LayerSummary]:
        return [replace(x, parameters=x.parameters * self.size) for x in self.member.summary(rows)]

    def stacked(self, values: Mapping[str, Node]) -> dict[str, Node]:
        """Those of one member's values that differ among members, for all of them."""
        return batched(Graph(values), {_MEMBER: ops.iota(self.size), **self.stacks}, self.size)

    def holds_out(self, member: Node, fold: Node) -> Node:
        assert self.folds
        return ops.equal(ops.gather(ops.constant(self._fold_of_each, fold.dtype), member), fold)

    def forward(
        self,
        inputs: Mapping[str, Node],
        mode: Mode,
        raw: Mapping[str, Node] | None = None,
        wanted: Sequence[str] | None = None,
    ) -> Forward:
        alone = self.member.forward(inputs, replace(mode, loops=False), raw, wanted)
        values = dict(alone.values)
        for name, stack in self.stacked(alone.values).items():
            if stack.dtype.kind == "f":
                with layer_scope(name):
                    values[name] = self._mean(stack, mode.folds)
            elif name in alone.outputs or name in (wanted or ()):
                message = f"members cannot average the {stack.dtype} values of layer {name!r}"
                raise OptionError(message, "model", "ensemble")
            else:
                del values[name]
        outputs = {name: values[name] for name in alone.outputs}
        return replace(alone, outputs=outputs, values=values, updates={})

    @property
    def _fold_of_each(self) -> list[int]:
        return [member % (self.folds or 1) for member in range(self.size)]

    def _mean(self, stack: Node, folds: Node | None) -> Node:
        """Given each row's fold, over only the members that did not train on it."""
        if folds is None or stack.shape[1:2] != folds.shape:
            return ops.mean(stack, 0)
        votes = self.holds_out(ops.iota(self.size)[:, None], folds)
        votes = votes[(..., *[None] * (stack.ndim - 2))]
        return ops.sum(ops.where(votes, stack, 0), 0) / (self.size // (self.folds or 1))


def member_of(network: Network) -> Network:
    """The network itself, if it is no ensemble."""
    return network.member if isinstance(network, Ensemble) else network
