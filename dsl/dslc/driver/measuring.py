"""Setting the buffers that layers measure on the training rows, before the first step."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from dslc.ir import Graph, ops
from dslc.nn.network import Measurement, Mode, Network, placeholders
from dslc_runtime.data import Split
from dslc_runtime.engine import Array

MOST_ROWS = 20_000  # that are measured
MOST_VALUES = 1 << 23


def measured_weights(
    read_weights: Callable[[], dict[str, Array]], network: Network, train: Split, batch: int
) -> dict[str, Array]:
    """A buffer that is not all zeros was measured before, and stays with the weights it shaped."""
    weights = dict(read_weights())
    blank = [x.name for x in network.parameters if x.fitted and not weights[x.name].any()]
    if not (blank and _measurements(network, batch)):
        return weights
    sample = _sample(train, [port.name for port in network.inputs])
    seen = sample.batch()
    for name, (x, measure) in _measurements(network, len(sample)).items():
        if name in blank:  # it may depend on those before
            rows = ops.evaluate(Graph({name: x}), {**weights, **seen})[name]
            weights[name] = np.asarray(measure(rows), weights[name].dtype)
    return weights


def _measurements(network: Network, rows: int) -> Mapping[str, Measurement]:
    return network.forward(placeholders(network.inputs, rows), Mode()).measurements


def _sample(train: Split, inputs: list[str]) -> Split:
    entries = {name: train.entries[name] for name in inputs}
    width = sum(int(np.prod(entry.shape[1:])) for entry in entries.values())
    count = min(len(train), MOST_ROWS, max(2, MOST_VALUES // width))
    chosen = np.sort(np.random.RandomState(0).permutation(len(train))[:count])
    return replace(train, entries=entries, rows=train.rows[chosen])
