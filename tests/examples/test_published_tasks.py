"""Public tasks, to about the scores that PyTorch reaches with the same specs."""

from pathlib import Path

import numpy as np
import pytest

import dslc
from tests.spec.helpers import TESTDATA

SHARED = TESTDATA.parents[1] / "shared/data"
FASHION = Path("/usr/share/datasets/fashion-mnist")

pytestmark = pytest.mark.slow


def scores(name, root, *overrides):
    model = dslc.load(TESTDATA / f"{name}.json", overrides=[f"data.root={root}", *overrides])
    return model.fit().metrics["test"]


@pytest.mark.skipif(not (SHARED / "cora.npz").exists(), reason="needs ../shared/data/cora.npz")
def test_cora():
    runs = [scores("cora", SHARED, f"training.seed={seed}") for seed in range(1, 6)]
    assert np.mean([run["accuracy"] for run in runs]) >= 0.805


@pytest.mark.skipif(not (SHARED / "burgers.npz").exists(), reason="needs ../shared/data")
def test_burgers():
    assert scores("burgers", SHARED)["relative_l2"] <= 3e-3


@pytest.mark.skipif(not FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_cnn():
    assert scores("fashion_cnn", FASHION)["accuracy"] >= 0.905
