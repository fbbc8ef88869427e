"""Images of more than 8 bits, and images with odd tags."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from dslc_runtime.data import Preprocessing, read_inputs
from tests.data.helpers import features, load_data

DIM = np.arange(48).reshape(2, 4, 6)


def load_folder(folder, images, suffix, **options):
    for name, image in zip("ab", images, strict=True):
        (folder / name).mkdir()
        path = folder / name / f"1{suffix}"
        path.write_bytes(image) if isinstance(image, bytes) else image.save(path, **options)
    return load_data(folder, [features(shape=["batch", "c", "h", "w"])], "classes")


@pytest.mark.parametrize(
    ("dtype", "suffix"),
    [("<u2", ".png"), ("<u2", ".tif"), (">u2", ".tif"), ("<u2", ".pgm"), ("int32", ".tif")],
)
def test_grey_keeps_its_depth(tmp_path, dtype, suffix, caplog):
    data = load_folder(tmp_path, map(Image.fromarray, DIM.astype(dtype)), suffix)
    for split in (data.splits["train"], read_inputs(data.preprocessing, {None: tmp_path}, ["x"])):
        np.testing.assert_allclose(split.batch()["x"][:, 0], DIM / 65_535, rtol=1e-5)
    assert not caplog.text


def test_8_and_16_bits_share_one_white(tmp_path):
    images = [Image.fromarray(np.uint8(DIM[0])), Image.fromarray(np.uint16(DIM[0] * 257))]
    shallow, deep = load_folder(tmp_path, images, ".png").splits["train"].batch()["x"]
    np.testing.assert_allclose(deep, shallow, rtol=1e-6)


def test_32_bits_keep_their_values_with_a_warning(tmp_path, caplog):
    values = np.int32((DIM - 5) * 1_000_000)
    data = load_folder(tmp_path, map(Image.fromarray, values), ".tif")
    np.testing.assert_allclose(data.splits["train"].batch()["x"][:, 0], values / 65_535, rtol=1e-5)
    assert "32-bit" in caplog.text


def colour_png(values):
    """Pillow cannot write 16-bit colour."""
    height, width, _ = values.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(f">I{len(x)}sI", len(x) - 4, x, zlib.crc32(x)) for x in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def test_colour_says_that_it_loses_its_depth(tmp_path, caplog):
    load_folder(tmp_path, map(colour_png, np.stack([DIM] * 3, -1)), ".png")
    assert "16-bit colour" in caplog.text


def test_a_run_of_the_first_format_still_gets_8_bits(tmp_path):
    stored = load_folder(tmp_path, map(Image.fromarray, np.uint16(DIM * 100)), ".png")
    stored = stored.preprocessing.to_json()
    del stored["version"], stored["inputs"]["x"]["declared"]["deep_images"]
    rows = read_inputs(Preprocessing.from_json(stored), {None: tmp_path}, ["x"]).batch()["x"]
    np.testing.assert_allclose(rows[:, 0], np.round(DIM * 100 / 257) / 255, rtol=1e-6)


TEXT, SHORT, RATIONAL = 2, 3, 5
TURNED = (274, SHORT, 1, struct.pack("<H2x", 6))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize(
    ("tags", "shape"),
    [
        ([TURNED, (282, TEXT, 3, b"72\0\0")], (6, 4)),  # the resolution
        ([(271, RATIONAL, 1, struct.pack("<I", 8)), TURNED], (6, 4)),  # the maker
        ([TURNED, (34665, TEXT, 3, b"no\0\0")], (6, 4)),  # the place of further tags
        ([(274, TEXT, 3, b"up\0\0")], (4, 6)),
    ],
)
def test_an_odd_tag_does_not_keep_an_image_from_being_read(tmp_path, suffix, tags, shape):
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)
    data = load_folder(tmp_path, map(Image.fromarray, np.uint8(DIM)), suffix, exif=exif)
    assert data.splits["train"].batch()["x"].shape[2:] == shape
