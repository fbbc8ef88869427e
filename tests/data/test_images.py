import numpy as np
import pytest
from PIL import Image

from dslc_runtime.data import read_inputs
from dslc_runtime.errors import DslcError
from tests.data.helpers import features, load_data

PIXELS = np.random.default_rng(0).integers(1, 256, (4, 6, 8, 3), np.uint8)
CHANNELS_FIRST = PIXELS.transpose(0, 3, 1, 2) / 255


def picture(shape=("c", "h", "w"), **options):
    return [features(shape=["batch", *shape], **options)]


@pytest.fixture
def folder(tmp_path):
    for number, name in enumerate(["cat/1.png", "cat/deep/2.PNG", "dog/1.bmp", "dog/2.tiff"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(PIXELS[number]).save(tmp_path / name)
    (tmp_path / ".DS_Store").write_text("")
    (tmp_path / "dog" / "Thumbs.db").write_text("")
    return tmp_path


def test_a_folder_decodes_to_channels_first_in_the_unit_range(folder, caplog):
    data = load_data(folder, picture(), "classes")
    rows = data.splits["train"].batch()
    np.testing.assert_allclose(rows["x"], CHANNELS_FIRST, atol=1e-6)
    assert rows["target"].tolist() == [0, 0, 1, 1]
    assert data.preprocessing.sizes == {"c": 3, "h": 6, "w": 8, "classes": 2}
    assert data.preprocessing.class_names == ["cat", "dog"]
    assert not caplog.text


@pytest.mark.parametrize("normalize", ["standard", {"mean": [0.5], "std": [0.25]}])
def test_prediction_sees_what_training_saw(folder, normalize):
    data = load_data(folder, picture(normalize=normalize), "classes")
    mean, std = CHANNELS_FIRST.mean((0, 2, 3)), CHANNELS_FIRST.std((0, 2, 3))
    mean, std = (
        (mean[:, None, None], std[:, None, None]) if normalize == "standard" else (0.5, 0.25)
    )
    new = read_inputs(data.preprocessing, {None: folder}, ["x"])
    for split in (data.splits["train"], new):
        np.testing.assert_allclose(split.batch()["x"], (CHANNELS_FIRST - mean) / std, atol=1e-5)
    assert new.labels["file"][1] == "cat/deep/2.PNG"


def test_a_model_of_byte_arrays_reads_an_image_file_as_bytes(folder):
    data = load_data({"x": PIXELS.transpose(0, 3, 1, 2)}, picture(), target=None)
    new = read_inputs(data.preprocessing, {None: folder / "cat" / "1.png"}, ["x"])
    np.testing.assert_array_equal(new.batch()["x"], data.splits["train"].batch(0, 1)["x"])


def read_one(tmp_path, image, inputs, **saving):
    (tmp_path / "a").mkdir(exist_ok=True)
    image.save(tmp_path / "a" / "1.png", **saving)
    return load_data(tmp_path, inputs, target=None).splits["train"].batch()["x"][0]


def test_images_are_read_as_a_viewer_shows_them(tmp_path):
    deep = Image.fromarray(np.array([[0, 32896, 65535]], np.uint16))
    np.testing.assert_allclose(
        read_one(tmp_path, deep, picture()), [[[0, 128 / 255, 1]]], atol=1e-6
    )
    clear = Image.new("RGBA", (1, 1), (0, 0, 0, 0))
    np.testing.assert_allclose(read_one(tmp_path, clear, picture()), np.ones((3, 1, 1)), atol=1e-6)
    turned = Image.Exif()
    turned[0x0112] = 6  # to be shown a quarter turn clockwise
    found = read_one(tmp_path, Image.fromarray(PIXELS[0]), picture(), exif=turned)
    np.testing.assert_allclose(found, np.rot90(CHANNELS_FIRST[0], -1, (1, 2)), atol=1e-6)


def test_resizing(tmp_path):
    wide = Image.fromarray(np.repeat([[0] * 8 + [255] * 8 + [0] * 8], 4, 0).astype(np.uint8))
    assert read_one(tmp_path, wide, picture((1, 2, 2), resize="crop")).min() > 0.99
    stretched = read_one(tmp_path, wide, picture((1, 6, 6), resize="stretch"))
    np.testing.assert_allclose(stretched.mean(), 1 / 3, atol=0.02)
    with pytest.raises(DslcError, match=r'1.png is 24 wide and 4 high.*"resize"'):
        read_one(tmp_path, wide, picture((1, 2, 2)))


def test_faults_name_the_file(folder, caplog):
    (folder / "dog" / "notes.txt").write_text("")
    (folder / "dog" / "broken.jpg").write_text("<html>")
    with pytest.raises(DslcError, match=r"cannot read the image .*broken\.jpg"):
        load_data(folder, picture(), "classes")
    assert "notes.txt" in caplog.text


def test_augmenting_flips_and_shifts_each_image_by_epoch():
    images = np.repeat(PIXELS[:1].transpose(0, 3, 1, 2), 300, 0)
    inputs = picture(augment={"flip": True, "crop_padding": 1})
    data = load_data({"x": images}, inputs, target=None, test=0.1)
    padded = np.pad(images[0], [(0, 0), (1, 1), (1, 1)])
    crops = [padded[:, top : top + 6, left : left + 8] for top in range(3) for left in range(3)]
    possible = {each.tobytes() for crop in crops for each in (crop, crop[:, :, ::-1])}
    first = data.for_epoch(0)["x"]
    assert {image.tobytes() for image in first} == possible
    assert np.array_equal(first, data.for_epoch(0)["x"])
    assert not np.array_equal(first, data.for_epoch(1)["x"])
    assert (data.splits["test"].stored("x") == images[0]).all()
