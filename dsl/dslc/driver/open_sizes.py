"""Sizes, such as a text's length, that neither the model nor its training data fix."""

from collections.abc import Mapping

import numpy as np

from dslc.driver.inference import Inference
from dslc.driver.sources import Source
from dslc_runtime.data import Entry, Split
from dslc_runtime.data.request import BATCH

EXAMPLE_SIZE = 16


def open_sizes(source: Source) -> list[str]:
    preprocessing = source.preprocessing
    sizes = [size for each in preprocessing.inputs.values() for size in each.declared.shape]
    known = {BATCH, *preprocessing.sizes}
    return [size for size in dict.fromkeys(sizes) if isinstance(size, str) and size not in known]


def bind_sizes(source: Source, sizes: Mapping[str, int]) -> Inference:
    """The model as inputs of these open sizes would bind it."""
    if not sizes or source.static_inputs:
        return source.bind()
    known = {BATCH: 1, **source.preprocessing.sizes, **sizes}
    entries = {}
    for name, each in source.preprocessing.inputs.items():
        shape = [known[size] if isinstance(size, str) else size for size in each.declared.shape]
        entries[name] = Entry(
            np.broadcast_to(np.zeros((), each.dtype), shape), np.dtype(each.dtype)
        )
    return source.bind(Split(entries, np.arange(1)))


def bind_example(source: Source) -> Inference:
    """For looking at a model, where any size will do."""
    return bind_sizes(source, dict.fromkeys(open_sizes(source), EXAMPLE_SIZE))
