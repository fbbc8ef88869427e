import json
import shutil
from pathlib import Path

from PIL import Image

from tests.training.support import TESTDATA, command

SIGNS = TESTDATA / "tasks/data/signs"


def started(folder):
    command("--init", folder, "--out", "spec.json").succeeded()
    return json.loads(Path("spec.json").read_text())


def test_a_folder_of_images_is_learnt():
    assert started(SIGNS)["inputs"][0]["shape"] == ["batch", 1, 24, 24]
    assert command("--run", "spec.json", "--json").json()["metrics"]["test"]["accuracy"] > 0.7


def test_folders_that_are_named_as_splits():
    for split in ("Train", "val"):
        shutil.copytree(SIGNS, Path("photos", split))
    Image.new("RGB", (300, 200), "red").save("photos/val/cup/red.jpg")
    spec = started("photos")
    assert spec["data"] == {"train": "photos/Train", "validation": "photos/val"}
    assert spec["inputs"][0]["shape"][1] == 3
    command("--check", "spec.json").succeeded()


def test_refusals():
    Path("empty").mkdir()
    command("--init", "empty", "--out", "a.json").failed("a sub-folder of images for each")
    command("--init", SIGNS / "cup", "--out", "a.json").failed("has no class")
    command("--init", SIGNS, "--target", "x", "--out", "a.json").failed("no effect", status=2)
