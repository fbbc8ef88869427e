from pathlib import Path

import pytest

from tests.training.support import TESTDATA, command

FASHION = Path("/usr/share/datasets/fashion-mnist")


@pytest.mark.slow
@pytest.mark.skipif(not FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_mlp_learns_fashion_mnist():
    run = command("--run", TESTDATA / "fashion_mlp.json", "--set", f"data.root={FASHION}", "--json")
    assert run.json()["metrics"]["test"]["accuracy"] >= 0.885
