import numpy as np
import pytest

from dslc_runtime.data import read_inputs
from dslc_runtime.errors import DslcError
from tests.data.helpers import features, load_data, write

INPUTS = [features(shape=["batch", "length", "features"], normalize="none")]
WINDOW = {"length": 3, "horizon": 2}


def shuffled_series(tmp_path, days=20):
    """Two shops, whose sales are the day of the month, plus 100 for the second."""
    rows = [
        f"{shop},{day} Jan 2024,{base + day}\n"
        for shop, base in [("a", 0), ("b", 100)]
        for day in range(1, days + 1)
    ]
    np.random.default_rng(0).shuffle(rows)
    return write(tmp_path, "shop,day,target\n" + "".join(rows), f"{days}.csv")


def load_windows(path, **settings):
    settings = {"time_column": "day", "group_column": "shop", "window": WINDOW, **settings}
    return load_data(path, INPUTS, target_transform="none", **settings)


def test_windows_stay_in_one_group_and_their_targets_in_one_split(tmp_path):
    data = load_windows(shuffled_series(tmp_path), validation=0.2, test=0.2)
    data = data.conform({"target": ("batch", 2)})
    assert data.preprocessing.sizes == {"length": 3, "features": 1}
    for name, days in [
        ("train", range(4, 12)),
        ("validation", (13, 14, 15)),
        ("test", (17, 18, 19)),
    ]:
        rows = data.splits[name].batch()
        firsts = [base + day for base in (0, 100) for day in days]
        assert rows["x"][..., 0].tolist() == [[t - 3, t - 2, t - 1] for t in firsts]
        assert rows["target"].tolist() == [[t, t + 1] for t in firsts]


def test_prediction_includes_the_window_that_ends_at_the_last_row(tmp_path):
    fitted = load_windows(shuffled_series(tmp_path)).preprocessing
    new = read_inputs(fitted, {None: shuffled_series(tmp_path, days=4)}, ["x"])
    assert new.batch()["x"][..., 0].tolist() == [
        [1, 2, 3],
        [2, 3, 4],
        [101, 102, 103],
        [102, 103, 104],
    ]
    assert new.labels["shop"].tolist() == ["a", "a", "b", "b"]
    assert new.labels["after_day"].tolist() == ["3 Jan 2024", "4 Jan 2024"] * 2
    with pytest.raises(DslcError, match="needs 3 rows"):
        read_inputs(fitted, {None: shuffled_series(tmp_path, days=2)}, ["x"])


def test_with_no_time_column_the_file_is_in_order_and_gaps_are_no_targets(tmp_path):
    path = write(tmp_path, "target\n" + "\n".join(["1", "3", "NA", "8", "9", "10"]))
    data = load_windows(path, time_column=None, group_column=None, window={"length": 1}, test=0.4)
    train, test = data.splits["train"].batch(), data.splits["test"].batch()
    assert (train["x"].ravel().tolist(), train["target"].ravel().tolist()) == ([1, 3], [3, 8])
    assert test["target"].ravel().tolist() == [9, 10]


def test_a_time_column_sorts_the_rows(tmp_path):
    path = shuffled_series(tmp_path, days=5)
    data = load_data(path, time_column="day", test=0.2, target_transform="none")
    days = {
        name: (split.stored("target").ravel() % 100).tolist() for name, split in data.splits.items()
    }
    assert days == {"train": [1, 1, 2, 2, 3, 3, 4, 4], "test": [5, 5]}


def test_refusals(tmp_path):
    with pytest.raises(DslcError, match=r"the time of an earlier row too.*data\.group_column"):
        load_windows(shuffled_series(tmp_path), group_column=None)
    with pytest.raises(DslcError, match="`test` has too few rows"):
        load_windows(shuffled_series(tmp_path), test=0.05)
