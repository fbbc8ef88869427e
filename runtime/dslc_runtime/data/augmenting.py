"""The seeded changes that training makes to images, and to whatever lies over them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dslc_runtime.data.messages import spelled
from dslc_runtime.data.request import Request
from dslc_runtime.data.split import Entry
from dslc_runtime.data.storage import allocate
from dslc_runtime.engine import Array
from dslc_runtime.problems import OptionError, within


@dataclass(frozen=True)
class Augmented:
    """Entries that are mirrored and shifted alike, as the input `leader` is."""

    leader: str
    augment: Mapping[str, Any]
    height_axes: Mapping[str, int]  # by entry; the width is the next axis


def augmented_together(request: Request, entries: Mapping[str, Entry]) -> list[Augmented]:
    """A target or mask with a value for each pixel moves with its image, as then do like inputs."""
    groups: list[Augmented] = []
    needs = {name: entries[name] for name in request.needs if name in entries}
    for index, each in enumerate(request.inputs):
        if not (each.augment and any(each.augment.values())):
            continue
        image = entries[each.name].shape
        with within("inputs", index, "augment"):
            if joined := next((x for x in groups if each.name in x.height_axes), None):
                if joined.augment != each.augment:
                    raise OptionError(
                        f"must equal that of {joined.leader!r}, as the target moves with both"
                    )
                continue
            for name, entry in needs.items():
                _refuse_other_layouts(name, entry, image)
        moved = _lying_over(needs, image)
        if moved:
            moved |= _lying_over({x.name: entries[x.name] for x in request.inputs}, image)
        groups.append(Augmented(each.name, each.augment, moved | {each.name: 2}))
    return groups


def _lying_over(entries: Mapping[str, Entry], image: tuple[int, ...]) -> dict[str, int]:
    axes = {name: _height_axis(entry, image) for name, entry in entries.items()}
    return {name: axis for name, axis in axes.items() if axis}


def _height_axis(entry: Entry, image: tuple[int, ...]) -> int | None:
    """Channels come first, as an image's do, or else last."""
    places = range(len(entry.shape) - 2, 0, -1) if entry.batched else ()
    return next((axis for axis in places if entry.shape[axis : axis + 2] == image[2:]), None)


def _refuse_other_layouts(name: str, entry: Entry, image: tuple[int, ...]) -> None:
    """A picture of the image that is flattened, turned or of another size cannot follow it."""
    if not entry.batched or _height_axis(entry, image):
        return
    _, channels, height, width = image
    row = entry.shape[1:]
    is_flat = height * width in row or math.prod(row) in (height * width, channels * height * width)
    is_resized = len(row) > 1 and min(row[-2:]) > 2 and row[-2] * width == row[-1] * height
    if (is_flat and min(height, width) > 1) or is_resized:
        raise OptionError(
            f"moves the pixels, but cannot move the target {name!r}, whose rows are "
            f"{spelled(row)}; give it axes of {height} by {width}, or remove `augment`"
        )


def augmented(
    images: Array, axis: int, augment: Mapping[str, Any], stream: np.random.Generator, fill: float
) -> Array:
    """Each image, perhaps mirrored, and cropped anywhere from a copy padded with `fill`."""
    result = allocate(images.shape, images.dtype)
    before, after = (np.moveaxis(each, (axis, axis + 1), (-2, -1)) for each in (images, result))
    count, *channels, height, width = before.shape
    padding = augment.get("crop_padding", 0)
    flips = (stream.random(count) < 0.5) & augment.get("flip", False)
    corners = stream.integers(0, 2 * padding + 1, (count, 2))
    padded = np.full((*channels, height + 2 * padding, width + 2 * padding), fill, images.dtype)
    for image, changed, flip, (top, left) in zip(before, after, flips, corners, strict=True):
        padded[..., padding : padding + height, padding : padding + width] = image
        crop = padded[..., top : top + height, left : left + width]
        changed[...] = crop[..., ::-1] if flip else crop
    return result
