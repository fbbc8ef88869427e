"""Image files and folders."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from dslc_runtime.data.messages import reading, spelled, warn
from dslc_runtime.data.request import Input
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, listed

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini")


def image_files(folder: Path) -> list[Path]:
    """The images in a folder and below it, in the order of their paths."""
    files = list(_visible_files(folder))
    if others := [file.name for file in files if file.suffix.lower() not in IMAGE_SUFFIXES]:
        warn(f"{folder}: left out what is not an image ({len(others)} in all): {listed(others)}")
    return [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]


def _visible_files(folder: Path) -> Iterator[Path]:
    with reading(folder):
        paths = sorted(folder.iterdir())
    for path in paths:
        if not path.name.startswith(".") and path.name.lower() not in _SYSTEM_FILES:
            yield from _visible_files(path) if path.is_dir() else [path]


def class_of_each(files: Sequence[Path], folder: Path) -> Array:
    """The name of the sub-folder that holds each file."""
    for file in files:
        if file.parent == folder:
            raise DslcError(f"{file} has no class; move it to a sub-folder named for its class")
    names = [file.relative_to(folder).parts[0] for file in files]
    return np.array([unicodedata.normalize("NFC", name) for name in names])


def image_shape(declared: Input, sizes: Mapping[str, int]) -> list[int | None] | None:
    """Channels, height and width, each None if it is not bound yet. None if images do not fit."""
    shape = [sizes.get(size) if isinstance(size, str) else size for size in declared.shape[1:]]
    if len(shape) == 2:
        shape.insert(0, 1)
    return shape if declared.batched and len(shape) == 3 and shape[0] in (None, 1, 3) else None


def read_images(files: Sequence[Path], declared: Input, sizes: Mapping[str, int]) -> Array:
    """[images, channels, height, width], from 0 to `WHITE`: bytes, or floats if any file is deeper.

    The first image binds what has no size yet.
    """
    if (shape := image_shape(declared, sizes)) is None:
        raise DslcError(
            f"input {declared.name!r} has the shape {spelled(declared.shape)}, "
            "but images are [batch, 1 or 3, height, width]"
        )
    from dslc_runtime.data.image_decoding import decode_images  # only this needs Pillow

    return decode_images(files, declared, shape)
