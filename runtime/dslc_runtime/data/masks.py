"""Which values of a target its losses count. Any others may be gaps."""

from collections.abc import Mapping

import numpy as np

from dslc_runtime.data.request import Need
from dslc_runtime.engine import Array


def counted_values(need: Need, shape: tuple[int, ...], arrays: Mapping[str, Array]) -> Array | None:
    """Booleans of the target's shape; or None if it has no masks, or `arrays` lacks one."""
    if not need.masks:
        return None
    counted = np.zeros(shape, bool)
    sizes = tuple(size for size in shape if size != 1)
    for name in need.masks:
        if name not in arrays or arrays[name].dtype.kind not in "biuf":
            return None
        mask = np.squeeze(arrays[name]) != 0
        if mask.size == counted.size:  # an inline list may be flat
            counted |= mask.reshape(shape)
        elif mask.shape == sizes[: mask.ndim]:
            counted.reshape(mask.size, -1)[mask.ravel()] = True
        else:
            return None  # the loss refuses it
    return counted
