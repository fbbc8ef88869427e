import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dslc_runtime.data import (
    Preprocessing,
    decode_predictions,
    parse_input_arguments,
    read_inputs,
    write_predictions,
)
from dslc_runtime.data.target import Target
from dslc_runtime.errors import DslcError
from tests.data.helpers import features, small_spec, write
from tests.training.support import load


def written(tmp_path, output, target):
    out = tmp_path / "out.csv"
    write_predictions({"y": np.float32(output)}, Preprocessing({}, target=target), out)
    with out.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_classes_come_with_their_probabilities(tmp_path):
    rows = written(tmp_path, np.log([[1, 3], [4, 1]]), Target("classes", 2, ["a,b", "é"]))
    assert rows[0] == ["prediction", "probability_a,b", "probability_é"]
    assert [row[0] for row in rows[1:]] == ["é", "a,b"]
    np.testing.assert_allclose(
        np.float64([row[1:] for row in rows[1:]]), [[0.25, 0.75], [0.8, 0.2]]
    )


def test_one_logit_tells_two_classes_apart(tmp_path):
    rows = written(tmp_path, [[np.log(3)], [-1000]], Target("binary", 2, ["no", "yes"]))
    assert rows[1:] == [["yes", "0.25", "0.75"], ["no", "1.0", "0.0"]]


def test_several_labels_have_a_column_each(tmp_path):
    rows = written(tmp_path, [[1000, -1000]], Target("binary", 2, columns=["a", "b"]))
    assert rows == [
        ["prediction_a", "prediction_b", "probability_a", "probability_b"],
        ["1", "0", "1.0", "0.0"],
    ]


def test_a_name_never_becomes_a_formula_in_a_spreadsheet(tmp_path):
    names = ["=1+1", "@SUM(A1)", "-2+3", "+cmd|x", "-1", "<script>"]
    rows = written(tmp_path, np.eye(6), Target("classes", 6, names))
    expected = ["'=1+1", "'@SUM(A1)", "'-2+3", "'+cmd|x", "-1", "<script>"]
    assert [row[0] for row in rows[1:]] == expected
    fitted = Preprocessing({}, target=Target("classes", 6, names))
    assert decode_predictions(np.eye(6), fitted).tolist() == names


def test_every_format_is_in_the_units_of_the_target(tmp_path, capsys):
    target = Target("values", columns=["a", "b"], transform="standard", mean=[10, 0], std=[2, 5])
    fitted = Preprocessing({}, target=target)
    outputs = {"file": np.float32([[1, -1]]), "other": np.float32([7])}
    for out in (None, tmp_path / "out.npy", tmp_path / "out.NPZ"):
        write_predictions(outputs, fitted, out)
    assert capsys.readouterr().out == "prediction_a,prediction_b\n12.0,-5.0\n"
    assert np.load(tmp_path / "out.npy").tolist() == [[12, -5]]
    archive = np.load(tmp_path / "out.NPZ")
    assert {key: archive[key].tolist() for key in archive} == {"file": [[12, -5]], "other": [7]}
    with pytest.raises(DslcError, match=r"\.csv, \.npy, \.npz"):
        write_predictions(outputs, fitted, tmp_path / "out.xlsx")


def test_input_arguments(tmp_path):
    odd = write(tmp_path, "", "year=1999.csv")
    found = parse_input_arguments(["a=b=x.npy", str(odd)], ["a", "a=b"])
    assert found == {"a=b": Path("x.npy"), None: odd}
    with pytest.raises(DslcError, match="did you mean 'image'"):
        parse_input_arguments(["imag=x.npy"], ["image"])
    with pytest.raises(DslcError, match="one file for all inputs"):
        parse_input_arguments(["a.npy", "b.npy"], ["image"])


def test_new_rows_come_from_any_mix_of_sources(tmp_path):
    fitted = Preprocessing.unfitted([features(name=name, shape=["batch", 1]) for name in "abc"])
    np.savez(tmp_path / "all.npz", a=[1, 2], b=[0, 0])
    table = write(tmp_path, "b,a\n3,1\n4,2\n")
    for sources in ({None: tmp_path / "all.npz", "b": [3, 4]}, {None: table}):
        rows = read_inputs(fitted, sources, ["a", "b"]).batch()
        assert {name: each.tolist() for name, each in rows.items()} == {
            "a": [[1], [2]],
            "b": [[3], [4]],
        }
    with pytest.raises(DslcError, match="nothing is given for 'b'"):
        read_inputs(fitted, {"a": [1]}, ["a", "b"])
    with pytest.raises(DslcError, match="same number of rows"):
        read_inputs(fitted, {"a": [1], "b": [1, 2]}, ["a", "b"])


def test_an_input_that_takes_any_values_takes_nan_infinities_and_empty_axes(tmp_path):
    strict, free = (Preprocessing.unfitted([features(any_values=x)]) for x in (False, True))
    np.save(tmp_path / "empty.npy", np.zeros((2, 0)))
    odd = [[np.nan, -np.inf, 1.0]]
    for source, expected in [(odd, odd), (tmp_path / "empty.npy", np.zeros((2, 0)))]:
        found = read_inputs(free, {None: source}, ["x"]).batch()["x"]
        np.testing.assert_array_equal(found, np.float32(expected), strict=True)
        with pytest.raises(DslcError, match=r"holds (nan|no values)"):
            read_inputs(strict, {None: source}, ["x"])
    with pytest.raises(DslcError, match="not a valid float32"):
        read_inputs(free, {None: [[1e300]]}, ["x"])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_long_csv_loses_no_row_and_no_digit(tmp_path, dtype):
    random = np.random.default_rng(0)
    values = (random.normal(size=(301, 900)) * 10.0 ** random.integers(-30, 30, 900)).astype(dtype)
    values[7, :3] = np.nan, np.inf, -np.inf
    labels = {"id": np.arange(301).astype(str)}
    write_predictions({"y": values}, Preprocessing({}), tmp_path / "out.csv", labels)
    found = np.loadtxt(tmp_path / "out.csv", dtype, delimiter=",", skiprows=1)
    np.testing.assert_array_equal(found, np.column_stack([values, np.arange(301)]))


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series([30, -5, 4]),
        pd.Series([30, -5, 4], dtype="Int8"),
        pd.Series([30, -5, 4], dtype="category"),
        pd.Series([30, -5, 4], dtype=object),
        pd.Series([2**60 + 1, 2**60, 0]),
        pd.Series([0.5, 2.0, -1.0]),
        pd.Series([True, False, True]),
        pd.Series(["007", "12", "5"]),
    ],
)
def test_classes_come_back_as_the_frame_had_them(tmp_path, labels):
    table = pd.concat([pd.DataFrame({"a": list("xyz"), "target": labels})] * 4)
    model = load(small_spec(width="classes", loss={"kind": "cross_entropy"}))
    model.fit(table)
    model.save(tmp_path / "run")
    for each in (model, load(tmp_path / "run")):
        found = each.classify(table[:3]).tolist()
        assert (found, type(found[0])) == (labels.tolist(), type(labels.tolist()[0]))


def test_classes_that_mix_numbers_and_texts_come_back_as_texts():
    table = pd.DataFrame({"a": list("xyz") * 4, "target": [1, 2, "other"] * 4})
    model = load(small_spec(width="classes", loss={"kind": "cross_entropy"}))
    model.fit(table)
    assert model.classify(table[:3]).tolist() == ["1", "2", "other"]
