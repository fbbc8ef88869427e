"""Codes and rows are stored once, and a step expands its own batch."""

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from dslc_runtime.data import read_inputs
from tests.data.helpers import features, load_data, small_spec
from tests.training.support import load

LENGTH = 4


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "colour": random.choice(["blue", "green", "red", None], 45),
            "target": random.normal(size=45),
            "size": random.choice(["L", "S"], 45),
        }
    )


def in_full(table):
    parts = [pd.get_dummies(table["colour"]), table["target"], pd.get_dummies(table["size"])]
    rows = pd.concat(parts, axis=1).to_numpy(np.float32)
    return sliding_window_view(rows, LENGTH, axis=0).transpose(0, 2, 1)


def test_a_table_is_stored_as_one_value_for_each_cell(table):
    inputs = [features(shape=["batch", LENGTH, "features"], normalize="none")]
    data = load_data(table, inputs, window={"length": LENGTH})
    new = read_inputs(data.preprocessing, {None: table}, ["x"])
    assert data.splits["train"].entries["x"].values.shape == table.shape
    assert new.entries["x"].values.shape == table.shape
    np.testing.assert_array_equal(data.splits["train"].batch()["x"], in_full(table)[:-1])
    np.testing.assert_array_equal(new.batch()["x"], in_full(table))


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_step_trains_as_on_rows_stored_in_full(table, backend):
    spec = small_spec([LENGTH, 6], 2, steps=6)
    spec["inputs"][0]["normalize"] = "none"
    targets = sliding_window_view(table["target"].to_numpy()[LENGTH:], 2)
    full = load(spec)
    expected = full.fit({"x": in_full(table)[:-2], "target": targets})

    data = {"window": {"length": LENGTH, "horizon": 2}, "target_transform": "none"}
    coded = load(spec | {"data": data}, backend=backend)
    assert coded.fit(table).metrics["train"] == pytest.approx(expected.metrics["train"], rel=1e-4)
    np.testing.assert_allclose(coded.predict(table), full.predict(in_full(table)), atol=1e-4)


def test_rows_to_predict_on_stay_in_their_file_and_dtype(tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (70, 3), np.uint8)
    np.save(tmp_path / "x.npy", x)
    model = load(small_spec([3], steps=1))
    model.fit({"x": x, "target": np.arange(70.0)})
    fitted = load_data({"x": x, "target": np.arange(70.0)}).preprocessing
    stored = read_inputs(fitted, {None: tmp_path / "x.npy"}, ["x"]).entries["x"].values
    assert stored.dtype == np.uint8 and not stored.flags.owndata
    np.testing.assert_array_equal(model.predict(tmp_path / "x.npy"), model.predict(np.float32(x)))
