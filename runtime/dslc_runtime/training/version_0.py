"""The one stream of random numbers that gives a version 0 spec its batch and its weights."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dslc_runtime.engine import Array


class Drawn(NamedTuple):
    batch: dict[str, dict[str, Any]]  # an inline source for the input, and one for the target
    weights: dict[str, Array]


def draw(spec: Mapping[str, Any]) -> Drawn:
    """The same numbers as Frame draws, in the same order."""
    twister, data = np.random.RandomState(spec["training"]["seed"]), spec["data"]

    def uniform(bounds: list[float], shape: list[int]) -> Array:
        bits = twister.randint(0, 2**32, size=shape, dtype=np.uint32)
        below_one = np.nextafter(np.float32(1), np.float32(0))
        unit: Array = np.minimum(bits.astype(np.float32) / np.float32(2**32), below_one)
        low, high = np.float32(bounds[0]), np.float32(bounds[1])
        return unit * (high - low) + low

    (x,), drawn = spec["inputs"], Drawn({}, {})
    for name, shape in ((x["name"], x["shape"]), ("target", spec["loss"]["target_shape"])):
        if data[name]["kind"] == "inline":
            values = np.array(data[name]["values"], np.float32).reshape(shape)
        else:
            values = uniform(data[name]["range"], shape)
        drawn.batch[name] = {"kind": "inline", "values": values.tolist()}
    for layer in spec["layers"]:
        weight = uniform(data["params"]["weight_range"], layer["weight_shape"])
        drawn.weights[f"{layer['name']}.weight"] = np.ascontiguousarray(weight.T)
        if shape := layer.get("bias_shape"):
            drawn.weights[f"{layer['name']}.bias"] = uniform(data["params"]["bias_range"], shape)
    return drawn
