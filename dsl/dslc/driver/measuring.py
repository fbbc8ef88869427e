"""Setting the buffers that layers measure on the training rows, before the first step."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dslc.ir import Graph, ops
from dslc.nn.network import Mode, Network, placeholders
from dslc.sizes import specialize
from dslc_runtime.data import Split
from dslc_runtime.engine import Array

MOST_ROWS = 20_000  # that are measured
MOST_VALUES = 1 << 23


def measured_weights(
    read_weights: Callable[[], dict[str, Array]], network: Network, train: Split
) -> dict[str, Array]:
    """A buffer that is not all zeros was measured before, and stays with the weights it shaped."""
    weights = dict(read_weights())
    blank = [x.name for x in network.parameters if x.fitted and not weights[x.name].any()]
    if not blank:
        return weights
    sample = _sample(train, [port.name for port in network.inputs])
    seen = sample.batch()
    forward = specialize(
        lambda: network.forward(placeholders(network.inputs, len(sample)), Mode()), {}
    ).value
    for name, (x, measure) in forward.measurements.items():  # one may depend on those before
        if name in blank:
            rows = ops.evaluate(Graph({name: x}), {**weights, **seen})[name]
            weights[name] = np.asarray(measure(rows), weights[name].dtype)
    return weights


def _sample(train: Split, inputs: list[str]) -> Split:
    entries = {name: train.entries[name] for name in inputs}
    width = sum(int(np.prod(entry.shape[1:])) for entry in entries.values())
    count = min(len(train), MOST_ROWS, max(2, MOST_VALUES // width))
    chosen = np.sort(np.random.RandomState(0).permutation(len(train))[:count])
    return replace(train, entries=entries, rows=train.rows[chosen])
