"""From a table of series to forecasts, by `--init`, `--run` and `--predict --forecast`."""

import json
import re
import sys

import numpy as np
import pytest

import dslc
from dslc.driver.opening import open_source
from tests.forecasts.support import (
    SEASON,
    forecast,
    init,
    quarterly,
    quarters,
    rows_in,
    train,
    write_table,
)
from tests.training.support import REFERENCE, TESTDATA, command, process

OUTPUTS = ("prediction", "lower", "upper")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecasts")
    init(write_table(folder / "history.csv", quarterly())).succeeded()
    train(folder, 60)
    return folder


def numbers_in(rows):
    return np.array([[row[name] for row in rows] for name in OUTPUTS], float)


def test_every_series_gets_its_next_dates_and_an_interval(folder):
    rows = rows_in(forecast(folder / "run", folder / "history.csv"))
    assert list(rows[0]) == ["shop", "when", *OUTPUTS]
    assert [(row["shop"], row["when"]) for row in rows] == [
        (f"s{number}", str(date))
        for number, length in enumerate((30, 24, 17, 3))
        for date in quarters(length + 3)[length:]
    ]
    prediction, lower, upper = numbers_in(rows)
    assert (lower < prediction).all() and (prediction < upper).all()
    truth = [(20 + np.resize(SEASON, n + 3)[n:]) * 10**k for k, n in enumerate((30, 24, 17))]
    np.testing.assert_allclose(prediction[:9], np.ravel(truth), rtol=0.05)


def test_a_forecast_depends_on_its_own_series_alone_and_scales_with_it(folder, tmp_path):
    rows = [("=new", when, 2 * sold) for shop, when, sold in quarterly() if shop == "s2"]
    alone = rows_in(forecast(folder / "run", write_table(tmp_path / "new.csv", rows[::-1])))
    among = rows_in(forecast(folder / "run", folder / "history.csv"))
    np.testing.assert_allclose(numbers_in(alone), 2 * numbers_in(among[6:9]), rtol=1e-5)
    assert alone[0]["shop"] == "'=new"


@pytest.mark.parametrize("values", [[5], [0] * 9, [7] * 9, [4, "", "", 6, 5, ""], [-3, 2, -1]])
def test_odd_series_get_sound_forecasts(folder, tmp_path, values):
    rows = [("a", *row) for row in zip(quarters(len(values)), values, strict=True)]
    found = rows_in(forecast(folder / "run", write_table(tmp_path / "odd.csv", rows)))
    known = [value for value in values if value != ""]
    assert found[0]["when"] == str(quarters(10)[len(values) - (values[-1] == "")])
    assert min(known) - 9 < numbers_in(found).min() <= numbers_in(found).max() < max(known) + 9


def test_python_and_json_give_the_same_columns(folder):
    table = folder / "history.csv"
    columns = dslc.load(folder / "run", backend="reference").forecast(table)
    printed = forecast(folder / "run", table, "--json").json()["forecast"]
    assert {name: values.tolist() for name, values in columns.items()} == printed


def test_the_report_scores_the_seasonal_naive_forecast_and_draws(folder):
    page = (folder / "run" / "report.html").read_text()
    assert "<polygon" in page and "The interval held" in page
    # The test has the last three of the longest series, as windows of 3, 2 and 1 targets.
    values = np.array([sold for shop, _, sold in quarterly() if shop == "s0"])
    errors = np.abs(values[27:] - values[23:26])
    shown = re.search(r"seasonal naive, with a season of 4</th><td>([^<]*)", page)
    assert float(shown[1]) == pytest.approx(errors @ [1, 2, 3] / 6, rel=1e-3)


def test_training_sees_no_held_out_value_and_stores_no_windows(tmp_path):
    """Each value is its own number."""
    rows = [(s, when, 100 * s + n) for s in range(20) for n, when in enumerate(quarters(15))]
    init(write_table(tmp_path / "t.csv", rows)).succeeded()
    splits = open_source(tmp_path / "spec.json").dataset.splits

    def seen(split, entry, mask):
        return set(splits[split].stored(entry).ravel()[splits[split].stored(mask).ravel() > 0])

    held_out = seen("test", "target", "counted")
    assert sorted(value % 100 for value in held_out) == [12] * 4 + [13] * 4 + [14] * 4
    trained = seen("train", "target", "counted") | seen("train", "past", "observed")
    assert trained == {sold for *_, sold in rows} - held_out
    assert splits["train"].entries["past"].values.size < 20 * (15 + 50)


def promotions(future):
    """A promotion adds 30. It is on the second of the days that follow."""
    random = np.random.default_rng(0)
    offer = np.append(random.random(120) < 0.2, [False, True, False])
    sold = [*(50 + 30 * offer[:120] + random.normal(size=120)), "", "", ""]
    days = np.datetime64("2024-01-01") + np.arange(123)
    return list(zip(days, sold, np.where(offer, "yes", ""), strict=True))[: 120 + future]


@pytest.mark.slow
def test_a_column_that_goes_on_past_the_target_is_known_ahead(tmp_path):
    header = ("when", "sold", "offer")
    table = write_table(tmp_path / "t.csv", promotions(3), header)
    assert "'offer': known ahead" in init(table, group=None).succeeded().out
    run = train(tmp_path, 150)
    rows = rows_in(forecast(run, table))
    assert list(rows[0]) == ["when", *OUTPUTS] and rows[0]["when"] == "2024-04-30"
    np.testing.assert_allclose(numbers_in(rows)[0], [50, 80, 50], atol=7)
    forecast(run, write_table(tmp_path / "few.csv", promotions(2), header)).failed("needs 3 rows")


def test_a_column_without_a_future_is_left_out_unless_it_is_named(tmp_path):
    table = write_table(tmp_path / "t.csv", promotions(0), ("when", "sold", "offer"))
    assert "'offer': left out" in init(table, group=None).succeeded().out
    (tmp_path / "spec.json").unlink()
    assert "known ahead" in init(table, "--ahead", "offer", group=None).succeeded().out


def test_a_spec_of_plain_windows_forecasts_too():
    rows = rows_in(forecast(TESTDATA / "tasks/forecast.json", TESTDATA / "tasks/data/sales.csv"))
    assert list(rows[0]) == ["shop", "date", "prediction"] and len(rows) == 3 * 7


def test_refusals(folder, tmp_path):
    table = write_table(tmp_path / "t.csv", quarterly())
    init(table, group=None).failed("--group")
    init(table, horizon=40).failed("lower --horizon")
    init(table, group="when").failed("'when' has two uses")
    command("--init", table, "--target", "sold", "--time", "when", "--out", "x").failed(
        "needs --horizon", status=2
    )
    forecast(folder / "run", table, "--out", tmp_path / "f.npy").failed("written as .csv")
    empty = write_table(tmp_path / "empty.csv", [(*row[:2], "") for row in quarterly()])
    forecast(folder / "run", empty).failed("'sold' has no values")
    forecast(TESTDATA / "tasks/regression.json", table).failed("does not forecast")
    check = ["--check", folder / "spec.json", *REFERENCE, "--set"]
    command(*check, "loss.1.mask=null").failed("data.window.pad", '"mask": "counted"')
    command(*check, 'data.window.ahead=["past"]').failed("both the target and an input")
    command(*check, 'data.window.ahead=["pats"]').failed("did you mean 'past'")


def latest_inputs(folder):
    length = json.loads((folder / "spec.json").read_text())["data"]["window"]["length"]
    past, observed = np.zeros((2, 4, length), np.float32)
    for number in range(4):
        values = [sold for shop, _, sold in quarterly() if shop == f"s{number}"]
        past[number, -len(values) :], observed[number, -len(values) :] = values, 1
    return {"past": past, "observed": observed}


def expected(folder):
    return numbers_in(rows_in(forecast(folder / "run", folder / "history.csv"))).reshape(3, 4, 3)


def test_an_export_forecasts_the_same(folder, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    command("--export", folder / "run", "--out", tmp_path / "m.onnx").succeeded()
    outputs = runtime.InferenceSession(tmp_path / "m.onnx").run(OUTPUTS, latest_inputs(folder))
    np.testing.assert_allclose(outputs, expected(folder), rtol=1e-4)


@pytest.mark.slow
def test_an_emitted_project_forecasts_the_same_and_trains(folder, tmp_path):
    command("--emit", folder / "run", "--out", tmp_path).succeeded()
    predict = [sys.executable, tmp_path / "predict.py", "--input", folder / "history.csv"]
    found = numbers_in(rows_in(process(*predict, "--forecast")))
    np.testing.assert_allclose(found.reshape(3, 4, 3), expected(folder), rtol=1e-4)
    process(sys.executable, tmp_path / "train.py", "--out", tmp_path / "again").succeeded()
    assert "<polygon" in (tmp_path / "again" / "report.html").read_text()


@pytest.mark.slow
def test_emitted_c_predicts_the_same_and_trains(folder, tmp_path):
    command("--emit", folder / "run", "--backend", "c", "--out", tmp_path).succeeded()
    process("make", "-C", tmp_path, "CFLAGS=-O0").succeeded()
    for name, values in latest_inputs(folder).items():
        np.save(tmp_path / f"{name}.npy", values)
    files = ["past=past.npy", "observed=observed.npy"]
    process(tmp_path / "predict", *files, "--out", "y.npy", cwd=tmp_path).succeeded()
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected(folder)[0], rtol=1e-4)
    printed = process(tmp_path / "train", "--out", "trained", cwd=tmp_path).succeeded().out
    scores = json.loads((folder / "run" / "run.json").read_text())["metrics"]["test"]
    assert float(printed.split()[-1]) == pytest.approx(scores["mae"], rel=0.05)
