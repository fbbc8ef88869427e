"""Series of different sizes, with gaps, absent times, or too few rows."""

import numpy as np
import pandas as pd
import pytest

from dslc_runtime.data import read_inputs
from dslc_runtime.errors import DslcError
from tests.data.helpers import features, load_data, shops

SHAPE = ["batch", "length", "features"]


def load_sales(table, normalize=None, **settings):
    usual = {"time_column": "day", "group_column": "shop", "window": {"length": 7}}
    inputs = [features(shape=SHAPE, normalize=normalize)]
    return load_data(table, inputs, columns={"target": "sales"}, **usual | settings)


def load_unscaled(table, **settings):
    return load_sales(table, "none", target_transform="none", **settings)


def new_windows(data, table):
    return read_inputs(data.preprocessing, {None: table}, ["x"]).batch()["x"]


def assert_same_rows(one, other):
    one, other = one.splits["train"].batch(), other.splits["train"].batch()
    for name in one:
        np.testing.assert_allclose(one[name], other[name], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("transform", ["standard", "log1p"])
def test_each_series_is_standardised_by_its_training_rows(transform, caplog):
    table = shops(20, a=2, b=200_000)
    table["sales"] *= np.tile(np.linspace(1, 3, 20), 2)
    data = load_sales(table, test=0.25, target_transform=transform)
    by_shop = table["sales"].to_numpy().reshape(2, 20)
    known = by_shop[:, :15]
    scaled = (by_shop - known.mean(1, keepdims=True)) / known.std(1, keepdims=True)
    test = data.splits["test"]
    rows = test.batch()
    np.testing.assert_allclose(rows["x"][:, -1, 0], scaled[:, 14:19].ravel(), atol=1e-5)
    by_series = test.series_scaling.of_rows(test.rows)
    restored = data.preprocessing.restore_target(rows["target"], by_series)
    np.testing.assert_allclose(restored.ravel(), by_shop[:, 15:].ravel(), rtol=1e-5)
    assert not caplog.text


@pytest.mark.parametrize(
    ("size", "setting", "expected"),
    [(300, None, False), (1000, None, True), (1000, False, False), (110, True, True)],
)
def test_series_of_like_size_share_a_scale_unless_told(size, setting, expected):
    data = load_sales(shops(a=100, b=size), scale_by_group=setting)
    assert data.preprocessing.scales_by_series == expected


def test_flags_and_facts_of_a_series_keep_their_meaning():
    table = shops(a=2, b=2000)
    table["floor"] = table["shop"].map({"a": 10.0, "b": 30.0})
    table["offer"] = (table.index % 5 == 0) & (table["shop"] == "a")
    rows = load_sales(table.astype({"offer": int})).splits["train"].stored("x")
    assert set(rows[..., 1].ravel()) == {10, 30}
    assert set(rows[..., 2].ravel()) == {0, 1}


def test_a_new_series_needs_values_of_the_target():
    table = shops(a=2, b=2000).assign(visits=lambda t: t["sales"] * 3)
    settings = {"time_column": "day", "group_column": "shop", "window": {"length": 7}}
    columns = {"x": "visits", "target": "sales"}
    data = load_data(table, [features(shape=SHAPE)], columns=columns, **settings)
    assert len(new_windows(data, table.drop(columns="sales"))) == 100
    with pytest.raises(DslcError, match="no 'sales' of the series 'c'"):
        new_windows(data, table.drop(columns="sales").replace({"shop": {"a": "c"}}))


def test_a_gap_takes_the_mean_of_its_own_series_before_it():
    table = shops(21, a=2, b=200_000)
    table["sales"] *= np.tile(np.linspace(1, 3, 21), 2)
    data, gapped = load_unscaled(table), table.copy()
    gapped.loc[[10, 21], "sales"] = np.nan
    windows = new_windows(data, gapped)[..., 0]
    assert windows[4, -1] == pytest.approx(table["sales"][3:10].mean())
    assert windows[15, 0] == pytest.approx(table["sales"][22:29].mean())


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2023-05-01", periods=40),
        pd.date_range("2023-05-01", periods=40, freq="15min"),
        pd.date_range("2023-05-01", periods=40, freq="W"),
        pd.date_range("2019-01-01", periods=40, freq="MS"),
        pd.date_range("1980-01-01", periods=40, freq="YS"),
        pd.bdate_range("2023-05-01", periods=40),
        np.arange(1980, 2020),
        np.arange(40) / 10,
    ],
    ids=["days", "minutes", "weeks", "months", "years", "workdays", "numbers", "tenths"],
)
def test_absent_times_count_as_rows_of_gaps(times, caplog):
    table = shops(40, a=100).assign(day=times.astype(str))
    whole = load_unscaled(table)
    assert not caplog.text

    absent = [11, 23, 24]
    gapped = table.assign(sales=table["sales"].mask(table.index.isin(absent)))
    assert_same_rows(load_unscaled(table.drop(absent)), load_unscaled(gapped))
    assert "missing times (3 in all)" in caplog.text

    caplog.clear()
    found, expected = new_windows(whole, table.drop(absent)), new_windows(whole, gapped)
    np.testing.assert_array_equal(found, np.delete(expected, np.subtract(absent, 6), 0))
    assert "missing times (3 in all)" in caplog.text


def test_uneven_times_are_counted_by_rows_with_a_warning(caplog):
    times = np.random.default_rng(0).uniform(1, 9, 30).cumsum()
    table = shops(30, a=100)
    assert_same_rows(load_unscaled(table.assign(day=times)), load_unscaled(table))
    assert "unevenly spaced" in caplog.text


def test_new_rows_at_another_step_draw_a_warning(caplog):
    data = load_unscaled(shops(a=100))
    new_windows(data, shops(70, a=100)[::7])
    assert "unevenly spaced" in caplog.text


def test_series_too_short_for_a_window_are_named(caplog):
    table = pd.concat([shops(north=100), shops(5, harbour=100), shops(7, hill=100)])
    data = load_sales(table)
    assert "leaves out 2 series" in caplog.text and "'harbour', 'hill'" in caplog.text
    caplog.clear()
    new_windows(data, table)
    assert "1 group has under 7 rows, and no prediction: 'harbour'" in caplog.text


def test_a_weekday_that_training_never_had_draws_a_warning(caplog):
    table = shops(a=100)
    data = load_unscaled(table[table.index % 7 != 6])
    assert not caplog.text
    new_windows(data, table)
    assert "'2023-05-07' is not one step after the row before" in caplog.text
