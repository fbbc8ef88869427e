import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import dslc


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_column_matters_as_much_as_it_explains(backend, tmp_path):
    random = np.random.default_rng(0)
    noise, weak, strong = random.normal(size=(3, 901))
    colour = random.choice(["red", "blue"], 901)
    rows = pd.DataFrame({"noise": noise, "<colour>": colour, "weak": weak, "strong": strong})
    rows["target"] = 3 * strong + 4 * (colour == "red") + weak  # variances of 9, 4 and 1
    spec = {
        "schema_version": 1,
        "model": {"name": "line", "batch": 50},
        "inputs": [{"name": "x", "shape": ["batch", "features"]}],
        "layers": [{"kind": "linear", "out_features": 1}],
        "loss": {"kind": "mse"},
        "optimizer": {"kind": "sgd", "learning_rate": 0.2},
        "training": {"epochs": 5, "metrics": ["r2"]},
    }
    dslc.load(spec, backend=backend).fit(rows, test=0.4, out=tmp_path / "run")
    page = BeautifulSoup((tmp_path / "run/report.html").read_text("utf-8"), "html.parser")
    cells = [[x.text for x in row.children] for row in page.select("#importances tr")[1:]]
    assert [row[0] for row in cells] == ["strong", "<colour>", "weak", "noise"]
    drops = [float(row[2]) for row in cells]
    np.testing.assert_allclose(drops, 2 * np.array([9, 4, 1, 0]) / 14, rtol=0.25, atol=1e-3)
