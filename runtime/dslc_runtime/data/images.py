"""Image files and folders, and the seeded changes that training makes to images."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dslc_runtime.data.messages import reading, spelled, warn
from dslc_runtime.data.request import Input
from dslc_runtime.data.storage import allocate
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, listed

if TYPE_CHECKING:
    from PIL.Image import Image

WHITE = 255
IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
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


def read_images(files: Sequence[Path], declared: Input, sizes: Mapping[str, int]) -> Array:
    """Bytes, as [images, channels, height, width]. The first image binds what has no size yet."""
    shape = [sizes.get(size) if isinstance(size, str) else size for size in declared.shape[1:]]
    if len(shape) == 2:
        shape.insert(0, 1)
    if not declared.batched or len(shape) != 3 or shape[0] not in (None, 1, 3):
        raise DslcError(
            f"input {declared.name!r} has the shape {spelled(declared.shape)}, "
            "but images are [batch, 1 or 3, height, width]"
        )
    first = _open(files[0])
    own = (1 if first.mode == "L" else 3, first.height, first.width)
    channels, height, width = (given or found for given, found in zip(shape, own, strict=True))
    pixels = allocate((len(files), channels, height, width), np.uint8)
    for row, file in zip(pixels, files, strict=True):
        image = _open(file).convert("L" if channels == 1 else "RGB")
        resized = _resized(image, (width, height), declared, file)
        row[...] = np.atleast_3d(np.asarray(resized)).transpose(2, 0, 1)
    return pixels


def _open(file: Path) -> "Image":
    """The picture as a viewer shows it: upright, on white, in 8-bit grey or RGB."""
    from PIL import Image, ImageOps

    try:
        with Image.open(file, formats=_FORMATS) as stored:
            image = ImageOps.exif_transpose(stored)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DslcError(f"cannot read the image {file} ({error}); mend or remove it") from error
    if image.mode == "F":
        raise DslcError(f"{file} holds floating-point pixels; save such images in an .npy file")
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, and not scale them
        return Image.fromarray(np.round(np.asarray(image) / 257).clip(0, WHITE).astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def _resized(image: "Image", size: tuple[int, int], declared: Input, file: Path) -> "Image":
    from PIL import Image, ImageOps

    if image.size == size:
        return image
    if declared.resize == "crop":
        return ImageOps.fit(image, size, Image.Resampling.BILINEAR)
    if declared.resize == "stretch":
        return image.resize(size, Image.Resampling.BILINEAR)
    raise DslcError(
        f"{file} is {image.width} wide and {image.height} high, but input {declared.name!r} is "
        f'{size[0]} by {size[1]}; give that input "resize": "crop" or "stretch"'
    )


def augmented(images: Array, augment: Mapping[str, Any], stream: np.random.Generator) -> Array:
    """Each image, perhaps mirrored, and cropped anywhere from a copy padded with zeros."""
    count, channels, height, width = images.shape
    padding = augment.get("crop_padding", 0)
    flips = (stream.random(count) < 0.5) & augment.get("flip", False)
    corners = stream.integers(0, 2 * padding + 1, (count, 2))
    padded = np.zeros((channels, height + 2 * padding, width + 2 * padding), images.dtype)
    result = allocate(images.shape, images.dtype)
    for image, changed, flip, (top, left) in zip(images, result, flips, corners, strict=True):
        padded[:, padding : padding + height, padding : padding + width] = image
        crop = padded[:, top : top + height, left : left + width]
        changed[...] = crop[:, :, ::-1] if flip else crop
    return result
