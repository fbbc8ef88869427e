"""A target or a mask that lies over an image moves with it."""

import numpy as np
import pytest

from dslc_runtime.data import Need
from dslc_runtime.problems import SpecError
from tests.data.helpers import features, load_data

IMAGES = np.random.default_rng(0).integers(1, 9, (12, 1, 4, 6)).astype(np.float32)
AUGMENTS = [{"flip": True}, {"crop_padding": 2}, {"flip": True, "crop_padding": 1}]


def load_images(augment, target, kind="values", mask=None, **settings):
    inputs = [features(shape=["batch", 1, 4, 6], augment=augment)]
    arrays, needs = {"x": IMAGES, "target": target}, {"target": Need(kind)}
    if mask is not None:
        arrays["known"], needs["known"] = mask, Need("mask")
    data = load_data(arrays, inputs, needs=needs, **settings)
    return data.conform({name: ("batch", *arrays[name].shape[1:]) for name in needs})


@pytest.mark.parametrize("augment", AUGMENTS)
@pytest.mark.parametrize(
    ("kind", "from_image"),
    [
        ("values", lambda x: np.hstack([x, 2 * x])),
        ("values", lambda x: np.stack([x[:, 0], 2 * x[:, 0]], -1)),
        ("classes", lambda x: np.int64(x[:, 0])),
    ],
    ids=["channels first", "channels last", "classes"],
)
def test_the_target_and_the_mask_follow(augment, kind, from_image):
    data = load_images(augment, from_image(IMAGES), kind, mask=IMAGES[:, 0] > 4)
    for epoch in range(2):
        changed = data.for_epoch(epoch)
        assert (changed["x"] != IMAGES).any()
        np.testing.assert_array_equal(changed["target"], from_image(changed["x"]))
        np.testing.assert_array_equal(changed["known"], changed["x"][:, 0] > 4)


def test_what_a_shift_uncovers_is_0_in_the_targets_own_units():
    data = load_images({"crop_padding": 2}, IMAGES, target_transform="standard")
    changed = data.for_epoch(0)
    restored = data.preprocessing.restore_target(changed["target"])
    np.testing.assert_allclose(restored, changed["x"], atol=1e-5)


def test_a_target_of_the_whole_image_stays():
    assert list(load_images({"flip": True}, IMAGES[:, 0, 0, :2]).for_epoch(0)) == ["x"]


@pytest.mark.parametrize("target", [IMAGES.reshape(12, 24), IMAGES.repeat(2, 2).repeat(2, 3)])
def test_a_picture_that_cannot_follow_is_refused(target):
    with pytest.raises(SpecError, match=r"cannot move the target.*`augment`"):
        load_images({"flip": True}, target)
