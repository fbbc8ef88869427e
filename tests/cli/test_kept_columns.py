"""Predictions can carry columns of the input."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from tests.data.helpers import small_spec
from tests.training.support import REFERENCE, command, save

IDS = ["007", "NA", "a,b", "", "1.50", "=1+1"]
NEW = pd.DataFrame({"listing": IDS, "area": range(40, 100, 10), "prediction": list("uvwxyz")})


@pytest.fixture
def predict(tmp_path):
    def train_and_predict(*arguments, **data):
        area = np.linspace(30, 140, 20)
        table = pd.DataFrame(
            {"listing": [f"f{n}" for n in range(20)], "area": area, "target": area}
        )
        table.drop(columns=[] if data else "listing").to_csv("flats.csv", index=False)
        spec = save(small_spec(steps=2, data={"train": "flats.csv", **data}), tmp_path)
        command("--run", spec, "--out", "run", *REFERENCE).succeeded()
        NEW.to_csv("new.csv", index=False)
        return command("--predict", "run", "--input", "new.csv", *REFERENCE, *arguments)

    return train_and_predict


def columns(outcome):
    header, *rows = csv.reader(io.StringIO(outcome.succeeded().out))
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


def test_kept_cells_stay_as_they_were_written(predict):
    found = columns(predict("--keep", "listing", "--keep", "area", "--keep", "prediction"))
    assert list(found) == ["prediction", "listing", "area", "input_prediction"]
    assert found["listing"] == [*IDS[:-1], "'=1+1"]
    assert found["area"] == ["40", "50", "60", "70", "80", "90"]


def test_an_id_that_the_spec_keeps_is_no_feature(predict):
    found = predict("--json", keep_columns=["listing"]).json()
    assert found["columns"] == {"listing": IDS}
    NEW[["area"]].to_csv("bare.csv", index=False)
    bare = command("--predict", "run", "--input", "bare.csv", "--json", *REFERENCE)
    assert bare.json()["predictions"] == found["predictions"]
    assert "no column 'listing'" in bare.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["--keep", "lost"], "'lost'"), (["--keep", "listing", "--out", "p.npy"], "write a .csv")],
)
def test_what_cannot_be_kept_is_refused(predict, arguments, words):
    predict(*arguments).failed(words)
