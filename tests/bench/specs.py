"""The specs that are timed, and their variants at other sizes."""

import copy
import json
from pathlib import Path

ROOT = Path(__file__).parents[2]
TESTDATA = ROOT / "testdata"
NAMES = ["tiny", "tabular", "mlp", "cnn", "lstm", "transformer", "pinn"]
FULL_SIZE = [
    *("resnet", "mobilenet", "unet", "language"),
    *("long_context", "wide", "speech", "recommender"),
]
VARIANTS = ["standard", "odd", "large"]
WIDTHS = ("out_features", "out_channels", "hidden_size", "dim_feedforward")


def path_of(name):
    """`name` is in NAMES or FULL_SIZE, or is the path of any spec of version 1."""
    if name in FULL_SIZE:
        return TESTDATA / "bench" / "full" / f"{name}.json"
    return TESTDATA / "bench" / f"{name}.json" if name in NAMES else Path(name).absolute()


def read_spec(name, variant="standard"):
    path = path_of(name)
    spec = json.loads(path.read_text())
    if name not in NAMES + FULL_SIZE:
        spec["data"]["root"] = str(path.parent / spec["data"].get("root", "."))
    if variant == "odd":
        return resized(spec, off_the_grid, off_the_grid)
    if variant == "large":  # the work grows with the batch, and with the square of most widths
        return resized(spec, lambda batch: 3 * batch, lambda width, heads=1: 2 * width)
    return spec


def off_the_grid(size, heads=1):
    """A little more than a multiple of 8, which the heads still divide."""
    return size if size % 8 else size + (3 if heads == 1 else heads)


def resized(spec, new_batch, new_width):
    """The same network and number of batches. The last layer with a width keeps it."""
    spec = copy.deepcopy(spec)
    batches = spec["data"]["rows"] // spec["model"]["batch"]
    spec["model"]["batch"] = new_batch(spec["model"]["batch"])
    spec["data"]["rows"] = batches * spec["model"]["batch"]

    widths = [(layer, key) for layer in spec["layers"] for key in WIDTHS if key in layer]
    for layer, key in widths[:-1]:
        if layer.get("groups") == layer[key]:  # depthwise
            layer["groups"] = new_width(layer[key])
        layer[key] = new_width(layer[key])
    if heads := spec["layers"][0].get("num_heads"):  # attention is as wide as its input
        shape = spec["inputs"][0]["shape"]
        shape[-1] = new_width(shape[-1], heads)
    return spec
