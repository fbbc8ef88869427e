"""Cells that are more than they seem: units, marks for a gap, months, and a frame's index."""

import json

import duckdb
import numpy as np
import pandas as pd
import pytest

from dslc_runtime.data import Preprocessing, read_inputs
from dslc_runtime.errors import DslcError
from tests.data.helpers import features, load_column, load_data, write

VALUES = [12.5, 0, 3, -1.25, 1200]


AFTER = ["kg", " kg", "%", " %", " €", "°C", " km/h", " m²", " m2", " years", "\xa0kWh", " sq ft"]
AFTER += [" W/m2/K", " m s-1", " CO2e"]
BEFORE = ["$", "€ ", "USD ", "kr ", "Rs. ", "₫"]


@pytest.mark.parametrize(
    "form", [*(f"{{}}{unit}" for unit in AFTER), *(f"{x}{{}}" for x in BEFORE)]
)
def test_one_unit_is_read_as_the_bare_numbers(tmp_path, caplog, form):
    found = load_column(tmp_path, [*map(form.format, VALUES), "NA"])
    np.testing.assert_array_equal(found, load_column(tmp_path, [*map(str, VALUES), "NA"]))
    assert not caplog.text


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1 year", "2 years"], [1, 2]),
        (["-$1,200.50", "$3"], [-1200.5, 3]),
        (["1.200,5 €", "3 €"], [1200.5, 3]),
        (["0", "5 mm", "2mm"], [0, 5, 2]),
        (["($1,200.50)", "$3"], [-1200.5, 3]),
        (["1 KG", "2 kg", "3 Kg"], [1, 2, 3]),
    ],
)
def test_spellings_of_one_unit(tmp_path, cells, values):
    assert load_column(tmp_path, cells, delimiter=";").ravel().tolist() == values


@pytest.mark.parametrize(
    "cells", [["2 mW", "3 MW"], ["2 kb", "3 kB"], ["$2", "€3"], ["5 km", "300 m"], ["4%", "1"]]
)
def test_two_units_are_refused(tmp_path, cells):
    with pytest.raises(DslcError, match="has a unit that not all"):
        load_column(tmp_path, cells)


def test_negatives_as_accounts_write_them(tmp_path):
    cells = ["(1.200,5)", "3", "2,25-", " (7) "]
    assert load_column(tmp_path, cells, delimiter=";").ravel().tolist() == [-1200.5, 3, -2.25, -7]
    assert load_column(tmp_path, ["(1)", "(2)"]).tolist() == [[1, 0], [0, 1]]
    with pytest.raises(DslcError, match="'2-' is not a number"):
        load_column(tmp_path, ["1", "2-"])


def test_a_few_counts_of_a_long_word_are_categories_unless_it_is_named_as_a_unit(tmp_path):
    cells = ["2 bedrooms", "3 bedrooms"]
    assert load_column(tmp_path, cells).tolist() == [[1, 0], [0, 1]]
    assert load_column(tmp_path, cells, units={"a": "bedrooms"}).tolist() == [[2], [3]]


def test_new_rows_may_have_the_unit_of_training_or_none_but_no_other(tmp_path):
    stored = load_data(write(tmp_path, "a,target\n1 km,3 h\n5 km,4 h\n")).preprocessing.to_json()
    fitted = Preprocessing.from_json(json.loads(json.dumps(stored)))

    def read(text):
        return read_inputs(fitted, {None: write(tmp_path, text)}, ["x"]).stored("x").tolist()

    assert read("A\n2 km\n3\n") == [[2], [3]]
    with pytest.raises(DslcError, match="line 2, column 'a': '2 mi' is not a number of 'km'"):
        read("a\n2 mi\n3 mi\n")


AGES = np.random.default_rng(0).uniform(0, 60, 60).round(1)


def marked(mark, values=AGES):
    return np.where(np.arange(len(values)) % 8 == 0, mark, values)


@pytest.mark.parametrize("mark", ["-999", "-9999", "9999", "999", "-99", "-999.9", "99999", "-777"])
def test_a_mark_far_from_the_values_is_quoted_until_it_is_a_gap(tmp_path, caplog, mark):
    cells = marked(mark, AGES.astype(str))
    load_column(tmp_path, cells)
    assert caplog.text.count(f"column 'a': 8 rows hold \"{mark}\"") == 1
    caplog.clear()
    found = load_column(tmp_path, cells, missing=[mark])
    np.testing.assert_array_equal(found, load_column(tmp_path, marked("", AGES.astype(str))))
    assert not caplog.text


def test_a_mark_in_the_target_or_beside_another(tmp_path, caplog):
    load_data(pd.DataFrame({"a": np.r_[marked(-999), -9999, -9999], "target": np.r_[AGES, 99, 99]}))
    assert '"-9999", "-999"' in caplog.text
    assert "'target'" not in caplog.text
    load_data(pd.DataFrame({"a": AGES, "target": marked(-999)}))
    assert "column 'target': 8 rows hold \"-999\"" in caplog.text


def test_a_single_mark_or_one_among_classes(caplog):
    load_data(pd.DataFrame({"a": np.r_[AGES[1:] - 30, -999.25], "target": AGES}))
    assert "column 'a': 1 row holds \"-999.25\"" in caplog.text
    load_data(pd.DataFrame({"a": AGES, "target": marked(-999, AGES > 30)}), target="classes")
    assert "column 'target': 8 rows hold \"-999\"" in caplog.text


@pytest.mark.parametrize(
    "values",
    [marked(999, AGES * 16), marked(0, AGES + 500), marked(-999, AGES * -16), marked(-1, AGES % 2)],
)
def test_a_repeated_value_that_is_plausible_draws_nothing(caplog, values):
    load_data(pd.DataFrame({"a": values, "target": AGES}))
    assert not caplog.text


def parquet(folder, frame, index=()):
    metadata = json.dumps({"index_columns": list(index)})
    path = folder / "table.parquet"
    with duckdb.connect() as database:
        database.register("saved", frame)
        database.execute(f"COPY saved TO '{path}' (KV_METADATA {{pandas: '{metadata}'}})")
    return path


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("mark", ["-999.9", "-999", "1e20", "-9.99e2"])
def test_a_gap_matches_at_the_precision_of_its_column(tmp_path, dtype, mark):
    def frame(gap):
        return pd.DataFrame({"a": marked(gap).astype(dtype), "target": AGES})

    expected = load_data(frame(np.nan)).fingerprint()
    for source in (frame(float(mark)), parquet(tmp_path, frame(float(mark)))):
        assert load_data(source, missing=[mark]).fingerprint() == expected


@pytest.mark.parametrize("name", ["__index_level_0__", "Unnamed: 0", "index", ""])
def test_a_saved_index_is_no_feature(tmp_path, name):
    frame = pd.DataFrame({name: np.arange(60) * 7 % 61, "a": AGES, "target": AGES})
    files = [write(tmp_path, frame.to_csv(index=False))] + [parquet(tmp_path, frame)] * bool(name)
    for path in files:
        with pytest.raises(DslcError, match=f"column '{name or 'column 1'}' is an id: the index"):
            load_data(path)


@pytest.mark.parametrize(
    "index",
    [np.arange(60) % 30, np.arange(9) * 3, [np.arange(60) // 6, np.arange(60) % 6]],
    ids=["joined frames", "few rows", "two levels"],
)
def test_an_index_with_no_name_need_not_be_distinct_or_long(tmp_path, index):
    frame = pd.DataFrame(index=index).assign(a=lambda x: AGES[: len(x)], target=1.5)
    with pytest.raises(DslcError) as refusal:
        load_data(write(tmp_path, frame.to_csv()))
    assert str(refusal.value).count("is an id: the index") == frame.index.nlevels


def test_parquet_says_which_column_was_the_index(tmp_path):
    frame = pd.DataFrame({"person": np.arange(60) * 3, "a": AGES, "target": AGES})
    assert load_data(parquet(tmp_path, frame)).preprocessing.sizes == {"features": 2}
    with pytest.raises(DslcError, match="column 'person' is an id: the index"):
        load_data(parquet(tmp_path, frame, ["person"]))


MONTHS = pd.date_range("2009-03-01", periods=30, freq="MS")


def windows(source, **settings):
    inputs = [features(shape=["batch", 3, 1])]
    return load_data(source, inputs, window={"length": 3}, time_column="month", **settings)


@pytest.mark.parametrize("form", ["%m.%Y", "%-m.%Y", "%Y.%m", "%Y%m", "%m/%Y", "%Y-%m", "%b %Y"])
def test_months_sort_as_months(tmp_path, form):
    frame = pd.DataFrame({"month": MONTHS.strftime(form), "target": np.arange(30.0)})
    data = windows(
        path := write(tmp_path, frame.sample(frac=1, random_state=0).to_csv(index=False))
    )
    expected = np.lib.stride_tricks.sliding_window_view(np.arange(30), 3)
    np.testing.assert_array_equal(data.splits["train"].stored("x")[..., 0], expected[:-1])
    new = read_inputs(data.preprocessing, {None: path}, ["x"])
    np.testing.assert_array_equal(new.stored("x")[..., 0], expected)


def test_months_that_pandas_made_decimals_of(caplog):
    frame = pd.DataFrame({"month": MONTHS.strftime("%m.%Y").astype(float), "target": range(30)})
    assert windows(frame).splits["train"].stored("x")[:, 0, 0].tolist() == list(range(27))
    assert "column 'month': '3.2009' may be a date or a decimal" in caplog.text


WEEKS = pd.date_range("2020-10-05", periods=30, freq="7D")
QUARTERS = pd.period_range("2009Q3", periods=30, freq="Q")


@pytest.mark.parametrize(
    ("times", "form"),
    [(MONTHS, "%m.%y"), (MONTHS, "%-m.%y"), (MONTHS, "%m,%Y"), (WEEKS, "%V.%G")],
)
def test_other_dates_with_one_mark_may_be_decimals(times, form):
    frame = pd.DataFrame({"month": times.strftime(form), "target": range(30)})
    with pytest.raises(DslcError, match=r"column 'month': '.*' may be a date or a decimal"):
        windows(frame)
    found = windows(frame, date_format=form).splits["train"].stored("x")
    assert found[:, 0, 0].tolist() == list(range(27))


@pytest.mark.parametrize(
    ("times", "form"),
    [(QUARTERS, "%YQ%q"), (QUARTERS, "%Y-Q%q"), (QUARTERS, "Q%q %Y"), (WEEKS, "%G-W%V")],
)
def test_quarters_and_weeks_are_times(caplog, times, form):
    frame = pd.DataFrame({"month": times.strftime(form), "target": range(30)})
    data = windows(frame.sample(frac=1, random_state=0))
    assert data.splits["train"].stored("x")[:, 0, 0].tolist() == list(range(27))
    assert not caplog.text
    read_inputs(data.preprocessing, {None: frame.drop(20)}, ["x"])
    assert "missing times (1 in all)" in caplog.text


def test_times_that_were_decimals_in_training_stay_so():
    fitted = windows(pd.DataFrame({"month": np.arange(30) / 4, "target": range(30)})).preprocessing
    new = pd.DataFrame({"month": [1.2012, 2.2011, 3.2011], "target": range(3)})
    assert read_inputs(fitted, {None: new}, ["x"]).stored("x").ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize("start", [0, 1, 2009])
@pytest.mark.parametrize(("count", "parts"), [(30, 4), (30, 10), (30, 100), (400, 100), (90, 20)])
def test_decimal_times_stay_decimals(caplog, start, count, parts):
    times = (start + np.arange(count) / parts).round(2)
    data = windows(pd.DataFrame({"month": times, "target": range(count)}))
    assert data.preprocessing.time_format is None
    assert not caplog.text


@pytest.mark.parametrize("trained", [slice(10, 22), slice(None)])
def test_new_months_are_read_as_those_of_training_were(caplog, trained):
    frame = pd.DataFrame({"month": MONTHS.strftime("%Y%m").astype(int), "target": range(30)})
    fitted = windows(frame[trained]).preprocessing
    for start in (12, 20):
        new = read_inputs(fitted, {None: frame[start : start + 4]}, ["x"]).stored("x")
        assert (new[..., 0] - start).tolist() == [[0, 1, 2], [1, 2, 3]]
    assert not caplog.text
