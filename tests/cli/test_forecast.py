"""A grouped forecast, on a file with absent days and series of very different size."""

import io
import sys

import numpy as np
import pandas as pd
import pytest

from tests.data.helpers import WEEK, shops, small_spec
from tests.training.support import REFERENCE, command, process, save

LEVELS = {"kiosk": 2, "market": 900, "port": 200_000}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("forecast")
    table = shops(140, **LEVELS)
    absent = table.index.isin([9, 30, 31, 77, 150, 200, 222, 300, 301, 302, 360])
    table[~absent].sample(frac=1, random_state=0).to_csv(home / "sales.csv", index=False)
    data = {
        "train": "sales.csv",
        "test": 0.2,
        "columns": {"target": "sales"},
        "time_column": "day",
        "group_column": "shop",
        "window": {"length": 7, "horizon": 2},
    }
    spec = small_spec([7, "features"], 2, steps=500, data=data)
    spec["training"]["metrics"] = ["mae"]
    save(spec, home)
    return home


@pytest.fixture(scope="module")
def trained(home):
    return command("--run", home / "spec.json", "--out", home / "run", "--json", *REFERENCE)


def forecasts(model, path):
    printed = command("--predict", model, "--input", path, *REFERENCE).succeeded().out
    return pd.read_csv(io.StringIO(printed))


def assert_follows_the_week(found, levels):
    last = found.groupby("shop").tail(7)
    assert set(last["shop"]) == set(levels)
    weekday, level = pd.to_datetime(last["after_day"]).dt.day_of_week, last["shop"].map(levels)
    for ahead in (1, 2):
        right = level * WEEK[(weekday + ahead) % 7]
        np.testing.assert_allclose(last[f"prediction_{ahead}"], right, rtol=0.1)


def test_each_series_is_forecast_in_its_own_units(home, trained):
    assert "missing times (11 in all)" in trained.err
    found = forecasts(home / "run", home / "sales.csv")
    assert_follows_the_week(found, LEVELS)

    # The test rows' score is in those units too.
    sales = shops(140, **LEVELS).set_index(["shop", "day"])["sales"]
    held_out = found[found["after_day"].between("2023-08-20", "2023-09-15")]
    errors = []
    for ahead in (1, 2):
        days = (pd.to_datetime(held_out["after_day"]) + pd.Timedelta(days=ahead)).astype(str)
        actual = sales[list(zip(held_out["shop"], days, strict=True))].to_numpy()
        errors.append(np.abs(held_out[f"prediction_{ahead}"] - actual))
    assert trained.json()["metrics"]["test"]["mae"] == pytest.approx(np.mean(errors), rel=0.05)


def test_a_series_that_training_did_not_see_has_its_own_scale(home, trained):
    levels = {"stall": 0.03, "kiosk": 2}
    shops(21, **levels).to_csv("new.csv", index=False)
    assert_follows_the_week(forecasts(home / "run", "new.csv"), levels)


def test_what_cannot_name_the_series_is_refused(home, trained):
    np.save("windows.npy", np.ones((2, 7, 1)))
    command("--predict", home / "run", "--input", "windows.npy").failed("a table that names them")
    command("--export", home / "run", "--out", "model.onnx").failed("scale_by_group")


def test_an_emitted_project_trains_and_forecasts(home):
    command("--emit", home / "spec.json", "--out", "project").succeeded()
    process(sys.executable, "project/train.py", "--out", "run", "--threads", 1).succeeded()
    arguments = ("--run", "run", "--input", home / "sales.csv", "--keep", "sales", "--threads", 1)
    printed = process(sys.executable, "project/predict.py", *arguments).succeeded().out
    found = pd.read_csv(io.StringIO(printed))
    assert_follows_the_week(found, LEVELS)
    assert list(found) == ["prediction_1", "prediction_2", "shop", "after_day", "sales"]
