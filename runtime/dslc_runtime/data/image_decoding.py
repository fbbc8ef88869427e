"""Pixels from image files, through Pillow."""

import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from PIL.ImageFile import ImageFile

from dslc_runtime.data.messages import warn
from dslc_runtime.data.request import DEEP_WHITE, WHITE, Input
from dslc_runtime.data.storage import allocate, stored_as
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_BITS_PER_SAMPLE, _ORIENTATION, _SAMPLE_FORMAT = 258, 274, 339  # tags
_SIGNED = 2
_TURNS = {  # that undo each orientation
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


def decode_images(files: Sequence[Path], declared: Input, shape: Sequence[int | None]) -> Array:
    notes: dict[str, Path] = {}  # each with the first file that it is true of
    own = _form(_open(files[0], declared, notes))
    channels, height, width = (given or found for given, found in zip(shape, own, strict=True))
    pixels = allocate((len(files), channels, height, width), np.uint8)
    for row, file in enumerate(files):
        image = _open(file, declared, notes)
        if image.mode != "I":
            image = image.convert("L" if channels == 1 else "RGB")
        values = np.asarray(_resized(image, (width, height), declared, file))
        if image.mode == "I":
            values = _deep_values(values, file, notes)
            pixels = stored_as(pixels, np.result_type(pixels.dtype, values.dtype))
        pixels[row] = np.atleast_3d(values).transpose(2, 0, 1)
    for note, file in notes.items():
        warn(f"{file} {note}")
    return pixels


def forms_of(files: Sequence[Path]) -> Array:
    """The channels, height and width of each."""
    anything = Input("image", (), "float32")
    images = (_open(file, anything, {}) for file in files)
    return np.array([_form(image) for image in images])


def _form(image: Image.Image) -> tuple[int, int, int]:
    return 3 if image.mode == "RGB" else 1, image.height, image.width


def _deep_values(values: Array, file: Path, notes: dict[str, Path]) -> Array:
    low, high = int(values.min()), int(values.max())
    if low < 0 or high > DEEP_WHITE:
        note = f"has signed or 32-bit pixels beyond 0 to {DEEP_WHITE:,}, which is read as white; "
        notes.setdefault(note + 'they keep their values, so they need "normalize"', file)
    dtype = np.float32 if max(-low, high) < 2**22 else np.float64
    return np.asarray(values / (DEEP_WHITE // WHITE), dtype)


def _open(file: Path, declared: Input, notes: dict[str, Path]) -> Image.Image:
    """The picture as a viewer shows it: upright, on white, in grey (L, or I if deep) or RGB."""
    try:
        with Image.open(file, formats=_FORMATS) as stored:
            if _has_deep_colour(stored):
                notes.setdefault("has 16-bit colour or alpha, and loses all but 8 bits", file)
            stored.load()
            image = _upright(stored)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DslcError(f"cannot read the image {file} ({error}); mend or remove it") from error
    if image.mode == "F":
        raise DslcError(f"{file} holds floating-point pixels; save such images in an .npy file")
    if image.mode.startswith("I") and declared.deep_images and declared.holds_floats:
        values = np.asarray(image, np.int32)
        if values.min() < 0 and _tiff_tag(stored, _SAMPLE_FORMAT) != _SIGNED:
            raise DslcError(
                f"{file} has unsigned 32-bit pixels above {2**31 - 1:,}; save it in an .npy file"
            )
        return Image.fromarray(values)
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, and not scale them
        if declared.deep_images:
            notes.setdefault("has 16-bit or 32-bit pixels, of which integer inputs take 8", file)
        return Image.fromarray(np.round(np.asarray(image) / 257).clip(0, WHITE).astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def _has_deep_colour(image: ImageFile) -> bool:
    """Pillow has no mode for it, so only the decoder's arguments tell, until the file is loaded."""
    if image.mode.startswith(("I", "F")) or not image.tile:
        return False
    codec, _, _, arguments = image.tile[0]
    if image.format == "PPM":
        return (
            codec.startswith("ppm")
            and isinstance(arguments, tuple)
            and isinstance(arguments[-1], int)
            and arguments[-1] > WHITE
        )
    return (
        arguments in ("RGB;16B", "RGBA;16B", "LA;16B") or _tiff_tag(image, _BITS_PER_SAMPLE) == 16
    )


def _tiff_tag(image: Image.Image, tag: int) -> int:
    return int(np.max(getattr(image, "tag_v2", {}).get(tag, 0)))


def _upright(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also writes the other tags anew, and fails on an odd one."""
    try:
        turn = _TURNS.get(int(image.getexif().get(_ORIENTATION, 1)))
    except (OSError, SyntaxError, TypeError, ValueError, struct.error):
        turn = None  # a viewer ignores an orientation that it cannot read, too
    return image.transpose(Image.Transpose[turn]) if turn else image.copy()


def _resized(image: Image.Image, size: tuple[int, int], declared: Input, file: Path) -> Image.Image:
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
