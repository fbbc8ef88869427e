"""Frames, dicts and lists of dicts predict what the same rows do from a file."""

import csv
import pickle
import shutil
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import dslc
from dslc_runtime.data.tables import few_rows
from tests.training.support import TESTDATA, load, mlp, regression

RELEASE = TESTDATA / "release-1"
ROW = {"size": 3.5, "stamp": 1_700_000_003, "city": "Köln", "floor": 2, "lift": True, "user": "u3"}


def tables_model(dtype="float32", **data):
    random, rows = np.random.default_rng(0), 40
    frame = pd.DataFrame(
        {
            "size": random.uniform(0, 9, rows),
            "stamp": 1_700_000_000 + random.integers(9, size=rows),  # too wide for float32
            "city": random.choice(["Köln", "Lyon", "7"], rows),
            "floor": random.integers(3, size=rows),
            "lift": random.random(rows) < 0.5,
            "same": 0.1,
            "user": [f"u{row % 5}" for row in range(rows)],
            "target": random.normal(size=rows),
        }
    )
    spec = mlp(dtype=dtype)
    spec["inputs"] = [
        {"name": "x", "shape": ["batch", "features"]},
        {"name": "user", "shape": ["batch"], "dtype": "int32", "vocabulary": "users"},
    ]
    spec["layers"] = [
        {"name": "a", "kind": "linear", "input": "x", "out_features": 1},
        {
            "name": "b",
            "kind": "embedding",
            "input": "user",
            "num_embeddings": "users",
            "embedding_dim": 1,
        },
        {"kind": "add", "inputs": ["a", "b"]},
    ]
    types = dict.fromkeys(["city", "floor"], "category")
    spec["data"] = {"column_types": types, "columns": {"user": "user"}, **data}
    model = load(spec)
    model.fit(frame)
    return model


@pytest.fixture(scope="module")
def model():
    return tables_model()


def from_a_file(model, rows, folder):
    with (folder / "rows.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return model.predict(folder / "rows.csv")


PLAIN = {
    "size": [0.1, 7, np.float64(2.25), None, float("nan"), 1 / 3, 1e4, -999, -999.5],
    "stamp": [1_700_000_001, 1_700_000_004.25, None],
    "city": ["Köln", "Lyon", 7, "7", None],
    "floor": [0, np.int64(2), "1", None],
    "lift": ["true", "false", None],
    "user": ["u0", "u4", None],
}
ODD = {
    "size": ["4.5", " 2 ", "NA", "", Decimal("1.25")],
    "stamp": ["1700000002"],
    "city": ["köln", " Lyon", "Oslo", 7.0, "NA"],
    "floor": [1.0, 9],
    "lift": [True, False],
    "user": ["new", "U1"],
}


@pytest.mark.parametrize(
    ("dtype", "data"), [("float32", {}), ("float64", {}), ("float32", {"missing": ["NA", "-999"]})]
)
def test_every_form_gives_the_bits_of_the_file(tmp_path, monkeypatch, dtype, data):
    model, random, encoded = tables_model(dtype, **data), np.random.default_rng(1), []
    matrix = few_rows._matrix
    monkeypatch.setattr(few_rows, "_matrix", lambda *x: encoded.append(matrix(*x)) or encoded[-1])
    for _ in range(60):
        odd = random.choice([*ODD, *[None] * 12])
        cells = {name: ODD[name] if name == odd else PLAIN[name] for name in PLAIN}
        rows = [
            {name: each[random.integers(len(each))] for name, each in cells.items()}
            for _ in range(random.choice([1, 1, 3, few_rows.MOST_ROWS + 1]))
        ]
        expected = from_a_file(model, rows, tmp_path)
        columns = {name.upper(): [row[name] for row in rows] for name in cells}
        for given in (rows, pd.DataFrame(rows), columns, *rows[: len(rows) == 1]):
            np.testing.assert_array_equal(model.predict(given), expected, str(rows))
    assert sum(each is not None for each in encoded) > 50, "the short path was hardly tried"


def test_each_row_of_penguins_alone():
    model = load(TESTDATA / "penguins.json", overrides=["training.epochs=1"])
    model.fit()
    frame = pd.read_csv(TESTDATA / "penguins.csv")[:12]
    expected = model.predict(TESTDATA / "penguins.csv")
    for row, cells in enumerate(frame.to_dict("records")):
        np.testing.assert_array_equal(model.predict(cells), model.predict(frame[row : row + 1]))
        np.testing.assert_allclose(model.predict(cells)[0], expected[row], rtol=1e-6)


@pytest.mark.parametrize(("run", "file"), [("regression", "rents"), ("forecast", "sales")])
def test_dates_and_windows(run, file):
    model, path = load(RELEASE / "finished" / run), RELEASE / "data" / f"new_{file}.csv"
    with path.open(encoding="utf-8") as lines:
        rows = list(csv.DictReader(lines))
    np.testing.assert_array_equal(model.predict(rows), model.predict(path))


def test_no_database_and_no_temporary_file_is_needed():
    program = f"""
import sys, tempfile, dslc, pandas
model = dslc.load({str(RELEASE / "finished" / "regression")!r}, backend="reference")
frame = pandas.read_csv({str(RELEASE / "data" / "new_rents.csv")!r})
tempfile.TemporaryFile = tempfile.SpooledTemporaryFile = tempfile.mkdtemp = None
print(len(model.predict(frame)) == len(model.predict(frame.to_dict("records"))) == len(frame))
print("duckdb" in sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert printed.stdout.split() == ["True", "False"], printed.stderr


def test_messages_are_those_of_a_file(model, caplog):
    model.predict(ROW | {"lift": "true", "size": 1e4})
    assert "far outside the training range in column 'size'" in caplog.text
    model.predict(ROW | {"city": "Oslo"})
    assert "column 'city': the training rows had no 'Oslo'" in caplog.text


def test_a_key_that_one_row_lacks_is_a_gap_and_is_named(model, caplog):
    short = {name: cell for name, cell in ROW.items() if name != "size"}
    found = model.predict([ROW | {"note": "unused"}, short])
    np.testing.assert_array_equal(found, model.predict([ROW, ROW | {"size": None}]))
    assert caplog.messages == ["row 2 has no key 'size'; a key that is absent is a gap"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sise" if k == "size" else k: x for k, x in ROW.items()}, "no column 'size'.*'sise'"),
        (ROW | {"size": "big"}, "row 1, column 'size': 'big' is not a number"),
        (ROW | {"size": float("inf")}, "'inf' is not a number"),
        (ROW | {"size": True}, "'true' is not a number"),
        (ROW | {"size": 1e39}, "is not a valid float32"),
        (ROW | {"size": [1, 2], "floor": [1]}, "the same number of rows"),
        (ROW | {"size": []}, "no rows"),
        (ROW | {"size": {"a": 1}}, "'size' holds a dict"),
        ([ROW, 3], "row 2 is of type int"),
        ({"xx": np.zeros((1, 9))}, "no input is named 'xx'"),
        ({"x": "absent.csv", "user": "absent.csv"}, "absent.csv: no such file"),
    ],
)
def test_bad_rows(model, given, message):
    with pytest.raises(dslc.DslcError, match=message):
        model.predict(given)


def test_a_series_is_a_row_and_an_array_of_no_axes_is_a_cell(model):
    expected = model.predict(ROW)
    np.testing.assert_array_equal(model.predict(pd.DataFrame([ROW]).iloc[0]), expected)
    np.testing.assert_array_equal(model.predict(ROW | {"size": np.array(3.5)}), expected)


def test_a_dict_of_sources_is_still_one(model, tmp_path):
    expected, path = from_a_file(model, [ROW], tmp_path), tmp_path / "rows.csv"
    for user in (path, str(path), pd.DataFrame([ROW]), [4]):  # u3 has the index 4
        np.testing.assert_array_equal(model.predict({"x": str(path), "user": user}), expected)


def test_columns_that_are_named_like_the_inputs():
    model, path = load(RELEASE / "finished" / "vocabulary"), RELEASE / "data" / "new_ratings.csv"
    row = pd.read_csv(path).to_dict("records")[0]
    row = {name: row[name] for name in model._source.inputs}
    np.testing.assert_allclose(model.predict(row)[0], model.predict(path)[0], rtol=1e-6)


@pytest.mark.parametrize("odd", [3.49, Decimal("3.49"), "3.49", np.float64(3.49)])
@pytest.mark.parametrize("whole", [3, 3.0, Decimal(3)])
def test_each_cell_of_an_object_column_keeps_its_value(model, whole, odd):
    sizes = pd.Series([whole] * 3000, dtype=object)
    sizes[1234] = odd
    frame = pd.DataFrame(ROW | {"size": sizes})
    expected = model.predict(frame.astype({"size": float}))
    np.testing.assert_array_equal(model.predict(frame), expected)
    assert expected[1234] != expected[0]


def test_a_pickled_model_predicts_trains_and_saves(model, tmp_path):
    expected, copy = model.predict(ROW), pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict(ROW), expected)
    copy.save(tmp_path / "run")
    np.testing.assert_array_equal(load(tmp_path / "run").predict(ROW), expected)
    copy.fit(pd.DataFrame([ROW | {"target": 5.0}] * 8))
    assert abs(copy.predict(ROW) - 5) < abs(expected - 5)
    np.testing.assert_array_equal(model.predict(ROW), expected)


@pytest.mark.parametrize("name", ["finished/classifier", "exported/classifier.onnx"])
def test_a_pickle_needs_none_of_the_files_that_were_loaded(tmp_path, name):
    source, rows = RELEASE / name, RELEASE / "data" / "new_plants.csv"
    (tmp_path / "gone").mkdir()
    (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / "gone" / source.name)
    pickled = pickle.dumps(load(tmp_path / "gone" / source.name))
    shutil.rmtree(tmp_path / "gone")
    np.testing.assert_array_equal(pickle.loads(pickled).predict(rows), load(source).predict(rows))


def test_a_pickle_holds_no_data_and_no_compiled_program():
    model, data = dslc.load(mlp(training={"steps": 1})), regression(20_000)
    model.fit(data)
    expected, pickled = model.predict(data["x"][:3]), pickle.dumps(model)
    assert len(pickled) < 10_000
    np.testing.assert_array_equal(pickle.loads(pickled).predict(data["x"][:3]), expected)
