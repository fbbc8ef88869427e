"""One pass over a model's layers, which builds their graph."""

import math
import zlib
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from dslc.ir import IRError, Node, layer_scope, ops
from dslc.ir.primitives.view import Reshape
from dslc.ir.types import DType
from dslc.layers.base import expect_floats
from dslc.layers.initializers import Initializer
from dslc.layers.scope import Scope
from dslc.layers.wiring import Step, Wiring
from dslc.nn.activations import ACTIVATIONS
from dslc.nn.network import LayerSummary, Mode, Parameter
from dslc.options import OptionError
from dslc.sizes import fits
from dslc_runtime.problems import Findings, JsonPath

MOST_ELEMENTS = 2**31 - 1  # of one tensor


@dataclass
class Builder:
    """The first pass finds the parameters. Later ones are given them, and must agree."""

    wiring: Wiring
    sizes: Mapping[str, int]
    dtype: DType
    mode: Mode
    unscaled: Mapping[Node, Node] = field(default_factory=dict)
    settled: Mapping[str, Parameter] | None = None

    # What a pass finds.
    parameters: dict[str, Parameter] = field(default_factory=dict)
    initializers: dict[str, Initializer] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    values: dict[str, Node] = field(default_factory=dict)
    updates: dict[str, Node] = field(default_factory=dict)
    summary: list[LayerSummary] = field(default_factory=list)
    paths: dict[str, JsonPath] = field(default_factory=dict)
    outermost: dict[str, str] = field(default_factory=dict)  # the layer that holds an inner one
    index_uses: list[tuple[Node, int, str]] = field(default_factory=list)
    derivative_orders: dict[Node, int] = field(default_factory=dict)
    weights_redrawn: int = 0
    implied: dict[str, dict[str, Any]] = field(default_factory=dict)  # options, of each layer

    _nodes: dict[str, Node] = field(default_factory=dict)
    _parameter_uses: int = 0
    _parameter_counts: Counter[str] = field(default_factory=Counter)
    _draws: Counter[str] = field(default_factory=Counter)
    _sources: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by their full names

    def run(self, inputs: Mapping[str, Node], only: Container[str] | None = None) -> None:
        """Build the model's layers, and report every one that does not fit its inputs."""
        self.values.update(inputs)
        root = Scope(self, "", "", "", trainable=True, init=None, visible={})
        self._run(self.wiring, root, dict(inputs), {name: name for name in inputs}, only)

    def run_block(self, block: str, scope: Scope, inputs: Sequence[Node]) -> Node:
        """Build one copy of a block, on the inputs of the layer that `scope` belongs to."""
        wiring = self.wiring.blocks[block]
        sources = list(self._sources[scope.layer])
        values = dict(zip(wiring.inputs, inputs, strict=True))
        self._run(wiring, scope, values, dict(zip(wiring.inputs, sources, strict=True)))
        last = wiring.steps[-1].name
        self._sources[scope.layer] = (f"{scope.path}.{last}", *sources[1:])
        return values[last]

    def declare(self, wanted: Parameter, start: Initializer, used_as: str) -> Node:
        name, shape = wanted.name, list(wanted.shape)
        found = (self.parameters if self.settled is None else self.settled).get(name)
        if used_as != name:
            if found is None:
                raise OptionError(
                    f"needs a parameter {name!r} to share, and there is none", "share"
                )
            if found.shape != wanted.shape:
                raise OptionError(f"needs {shape}, but {name!r} is {list(found.shape)}", "share")
            self.aliases[used_as] = name
        elif self.settled is None:
            if found:
                raise OptionError(f"layer {found.layer!r} also has a parameter {name!r}", "name")
            check_size(wanted.shape, f"the parameter {name!r}")
            self.parameters[name], self.initializers[name] = wanted, start
            self._parameter_counts[wanted.layer] += 0 if wanted.buffer else math.prod(shape)
        elif found is None or found.shape != wanted.shape:
            raise OptionError(f"the shape of {name!r} cannot depend on the rows in a batch")

        self._parameter_uses += 1
        if name not in self._nodes:
            self._nodes[name] = ops.input(name, wanted.shape, wanted.dtype)
        return self._nodes[name]

    def salt(self, layer: str) -> int:
        """A number for each random draw, which does not depend on the other layers."""
        self._draws[layer] += 1
        return zlib.crc32(f"{layer}#{self._draws[layer]}".encode())

    def _run(
        self,
        wiring: Wiring,
        parent: Scope,
        values: dict[str, Node],
        full_names: dict[str, str],
        only: Container[str] | None = None,
    ) -> None:
        scopes: dict[str, Scope] = {}
        with Findings() as findings:
            for step in wiring.steps:
                scope = scopes[step.name] = self._scope_of(step, parent, scopes, values)
                full_names[step.name] = scope.layer
                values.pop(step.name, None)  # if the name is used twice, it now stands for neither
                needed = step.reads
                if step.layer.share and self.settled is None:
                    needed += (step.layer.share,)
                if (only is None or step.name in only) and all(name in values for name in needed):
                    self._sources[scope.layer] = tuple(full_names[name] for name in step.reads)
                    self.outermost[scope.layer] = self.outermost.get(parent.layer, scope.layer)
                    with findings.within(*step.path), _naming(step, scope):
                        values[step.name] = self._build(step, scope)

    def _scope_of(
        self, step: Step, parent: Scope, earlier: Mapping[str, Scope], values: Mapping[str, Node]
    ) -> Scope:
        path = f"{parent.path}.{step.name}" if parent.path else step.name
        if step.layer.share:
            source = earlier[step.layer.share]
            return Scope(self, path, path, source.owner, source.trainable, None, values)
        owner = f"{parent.owner}.{step.name}" if parent.owner else step.name
        trainable = parent.trainable and step.layer.trainable
        return Scope(self, path, path, owner, trainable, step.layer.init or parent.init, values)

    def _build(self, step: Step, scope: Scope) -> Node:
        layer, inputs = step.layer, [scope.value(name) for name in step.inputs]
        uses, redrawn = self._parameter_uses, self.weights_redrawn
        if layer.floats_only:
            for x in inputs:
                expect_floats(x)
        self.paths[scope.layer] = step.path
        with layer_scope(scope.layer):
            y = layer.build(scope, *inputs)
            if layer.activation != "none":
                expect_floats(y)
                y = ACTIVATIONS[layer.activation](y)
            if any(y is scope.value(name) for name in step.reads):
                y = Reshape(y.shape)(y)  # so that `d()` can tell a layer from what it passes on
        check_size(y.shape, "the output")

        if self._parameter_uses == uses and (layer.share or not layer.trainable):
            key = "share" if layer.share else "trainable"
            raise OptionError("has no effect on a layer without parameters; remove it", key)
        if layer.init and self.weights_redrawn == redrawn:
            raise OptionError("has no effect: there is no weight for it to draw; remove it", "init")
        if scope.trainable and not layer.trainable:
            raise OptionError(
                f"the parameters are those of {layer.share!r}; freeze that", "trainable"
            )
        if scope.layer in self.values:
            raise OptionError("a layer inside a block has this full name too; rename one", "name")

        self.values[scope.layer] = y
        sources, count = self._sources[scope.layer], self._parameter_counts[scope.layer]
        self.summary.append(LayerSummary(scope.layer, layer.kind, sources, y.shape, count))
        return y


def check_size(shape: Sequence[int], what: str, *key: str) -> None:
    if not (all(size > 0 for size in shape) and fits(math.prod(shape), MOST_ELEMENTS)):
        message = f"{what} is {list(shape)}, but must have 1 to {MOST_ELEMENTS:,} values"
        raise OptionError(message, *key)


@contextmanager
def _naming(step: Step, scope: Scope) -> Iterator[None]:
    """Errors from inside start with the layer and the shapes that it is given."""
    try:
        yield
    except (OptionError, IRError) as error:
        given = " and ".join(f"{name!r} {list(scope.value(name).shape)}" for name in step.inputs)
        subject = f"layer {scope.layer!r} ({step.layer.kind}{' on ' if given else ''}{given})"
        path = error.path if isinstance(error, OptionError) else ()
        raise OptionError(f"{subject}: {error}", *path) from error
