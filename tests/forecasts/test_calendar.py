"""The step and the season of a table's times, and the times that follow them."""

import json

import numpy as np
import pandas as pd
import pytest

import dslc
from tests.forecasts.support import init, write_table

NEXT_VALUE = {
    "schema_version": 1,
    "model": {"name": "m", "batch": 8},
    "inputs": [{"name": "x", "shape": ["batch", 1]}],
    "layers": [{"kind": "linear", "out_features": 9}],
    "loss": {"kind": "mse"},
    "optimizer": {"kind": "sgd"},
    "training": {"steps": 1},
}


def dates(frequency, spelling="%Y-%m-%d", start="2019-11-13", count=49):
    return list(pd.date_range(start, periods=count, freq=frequency).strftime(spelling))


TIMES = {
    "month starts": dates("MS"),
    "month ends": dates("ME"),
    "the 30th": [f"{pd.Timestamp('2020-01-30') + pd.DateOffset(months=n):%F}" for n in range(49)],
    "quarter ends": dates("QE", "%d/%m/%Y"),
    "years": dates("YS"),
    "months alone": dates("MS", "%Y-%m"),
    "month names": dates("MS", "%b %Y"),
    "months as numbers": dates("MS", "%Y%m"),
    "quarters": [str(each) for each in pd.period_range("2001Q2", periods=49, freq="Q")],
    "weeks": dates("W-MON", "%G-W%V", "2020-03-02"),
    "four weeks": dates("28D"),
    "thirteen weeks": dates("91D"),
    "days": dates("D", "%m/%d/%Y"),
    "working days": dates("B"),
    "hours": dates("h", "%Y-%m-%d %H:%M:%S"),
    "quarter hours": dates("15min", "%Y-%m-%dT%H:%M"),
    "hours of a clock": dates("h", "%d/%m/%Y %I:%M %p"),
    "hours in UTC": dates("h", "%Y-%m-%dT%H:%M:%S+00:00"),
    "spreadsheet days": [
        str((pd.Timestamp(x) - pd.Timestamp("1899-12-30")).days) for x in dates("MS")
    ],
    "numbers": [str(1950 + 2 * n) for n in range(49)],
}


@pytest.mark.parametrize("name", TIMES)
def test_times_go_on_as_they_were_written(name, tmp_path):
    rows = [(time, n % 5) for n, time in enumerate(TIMES[name][:40])]
    table = write_table(tmp_path / "t.csv", rows, ("when", "target"))
    data = {"train": str(table), "time_column": "when", "window": {"length": 1, "horizon": 9}}
    model = dslc.load({**NEXT_VALUE, "data": data}, backend="reference")
    assert model.forecast(table)["when"].tolist() == TIMES[name][40:]


@pytest.mark.parametrize(
    ("times", "periods", "season"),
    [
        (dates("MS", count=60), [], 12),
        (dates("QS", count=60), [4], 4),
        (dates("W", count=300), [52], 52),
        (dates("D", count=200), [7], 7),
        (dates("D", count=200), [10], 10),
        (dates("B", count=200), [5], 5),
        (dates("h", "%F %T", count=1500), [24], 24),
        (dates("h", "%F %T", count=1500), [24, 168], 168),
        (dates("YS", count=60), [], 1),
        (range(200), [12], 12),
        (range(200), [], 1),
    ],
    ids=lambda each: each if isinstance(each, int) else "",
)
def test_the_season_is_found(times, periods, season, tmp_path):
    steps, random = np.arange(len(times)), np.random.default_rng(0)
    values = 0.05 * steps + random.normal(size=len(steps))
    values += sum(3 * np.sin(2 * np.pi * steps / period) for period in periods)
    table = write_table(tmp_path / "t.csv", zip(times, values, strict=True), ("when", "sold"))
    init(table, group=None).succeeded()
    assert json.loads((tmp_path / "spec.json").read_text())["data"]["window"]["season"] == season


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y"])
def test_doubtful_dates_are_read_so_that_they_are_even(spelling, tmp_path):
    rows = [(time, n % 12) for n, time in enumerate(dates("MS", spelling))]
    init(write_table(tmp_path / "t.csv", rows, ("when", "sold")), group=None).succeeded()
    data = json.loads((tmp_path / "spec.json").read_text())["data"]
    assert (data["date_format"], data["window"]["season"]) == (spelling, 12)
    (tmp_path / "spec.json").unlink()
    init(write_table(tmp_path / "t.csv", rows[1:9], ("when", "sold")), group=None).failed("2024-01")
