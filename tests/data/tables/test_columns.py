import json

import numpy as np
import pytest

from dslc_runtime.data import Input, Need, Preprocessing, read_inputs
from dslc_runtime.errors import DslcError
from tests.data.helpers import PENGUINS, features, load_column, load_data, write


def stored(data):
    return Preprocessing.from_json(json.loads(json.dumps(data.preprocessing.to_json())))


def test_penguins_match_pandas():
    pandas = pytest.importorskip("pandas")
    data = load_data(PENGUINS, target="classes", columns={"target": "species"}, test=0.25)
    frame = pandas.read_csv(PENGUINS)
    train, test = (frame.iloc[data.splits[name].rows] for name in ("train", "test"))
    expected = []
    for name in frame.columns[1:]:
        if name in ("island", "sex"):
            expected += [test[name] == value for value in sorted(train[name].dropna().unique())]
        else:
            mean = train[name].mean()
            expected.append((test[name].fillna(mean) - mean) / train[name].fillna(mean).std(ddof=0))
    rows = data.splits["test"].batch()
    np.testing.assert_allclose(rows["x"], np.stack(expected, 1).astype(float), atol=2e-4)
    assert np.array(data.preprocessing.class_names)[rows["target"]].tolist() == [*test["species"]]
    assert data.preprocessing.sizes == {"classes": 3, "features": 10}


def test_new_rows_are_prepared_as_training_rows_were(tmp_path, caplog):
    text = "size,colour,day,target\n1,red,13/01/2024,5\n3,blue,01/02/2024,7\n"
    data = load_data(write(tmp_path, text), column_types={"day": "date"})
    new = write(tmp_path, "Day;extra;Colour;size\n01/02/2024;?;BLUE;3\n;?;green;NA\n", "new.csv")
    found = read_inputs(stored(data), {None: new}, ["x"]).batch()["x"]
    np.testing.assert_array_equal(found[0], data.splits["train"].batch()["x"][1])
    assert found[1, :4].tolist() == [0, 0, 0, 0]
    assert "no 'green'" in caplog.text


def test_dates_become_days_and_cycles(tmp_path):
    cells = ["1970-01-01 06:00", "1970-01-08 06:00", "2024-07-02 00:00"]
    first, week_later, midyear = load_column(tmp_path, cells, "date")
    np.testing.assert_allclose(first[:3], [0.25, 1, 0], atol=1e-6)
    np.testing.assert_allclose(first[1:5], week_later[1:5], atol=1e-6)
    np.testing.assert_allclose(midyear[5:], [0, -1], atol=0.02)


def test_huge_values_keep_their_variation_and_constants_become_zero(tmp_path):
    rows = "".join(f"{10**12 + row},0.1,{10**12 - row}\n" for row in range(3))
    data = load_data(write(tmp_path, "a,b,target\n" + rows))
    seen, spread = data.splits["train"].batch(), np.array([-1, 0, 1]) * 1.5**0.5
    np.testing.assert_allclose(seen["x"], np.stack([spread, np.zeros(3)], 1), atol=1e-6)
    restored = data.preprocessing.restore_target(seen["target"])
    np.testing.assert_allclose(restored.ravel() - 1e12, [0, -1, -2], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "cell", "message"),
    [
        ("customer_id", lambda row: row % 7 * 31, "looks like an id"),
        ("n", lambda row: row + 1, "looks like an id"),
        ("code", lambda row: f"K{row}", "looks like an id"),
        ("when", lambda row: f"2024-01-{row % 28 + 1:02}", "looks like a date"),
        ("start date", lambda row: 45000 + row % 9, "looks like a date"),
        ("town", lambda row: f"town {row % 101}", "101 different texts"),
        ("rooms", lambda row: ["1", "2", "many"][row % 3], "line 4, column 'rooms': 'many'"),
        (
            "mass",
            lambda row: f"{row % 5} {'kg' if row % 2 else 'lb'}",
            "'0 lb' has a unit that not",
        ),
        ("share", lambda row: ["40%", "0.4"][row % 2], "'40%' has a unit that not"),
        ("notes", lambda row: "", "has no values"),
    ],
)
def test_a_doubtful_column_is_refused_until_it_is_typed(tmp_path, name, cell, message):
    rows = "".join(f"{cell(row)},{row % 3},{row % 2}\n" for row in range(150))
    path = write(tmp_path, f"{name},other,target\n{rows}")
    with pytest.raises(DslcError, match=f"{message}.*data.column_types"):
        load_data(path)
    assert load_data(path, column_types={name: "ignore"}).preprocessing.sizes == {"features": 1}


def test_classes_keep_their_spelling_and_numbers_sort_by_value(tmp_path, caplog):
    for cells, names in [("10 9 02 NA", ["02", "9", "10"]), ("b B 10 9", ["10", "9", "B", "b"])]:
        path = write(tmp_path, "a,target\n" + "".join(f"1,{cell}\n" for cell in cells.split()))
        assert load_data(path, target="classes").preprocessing.class_names == names
    assert "1 row has no target" in caplog.text
    assert "'B' and 'b' count as different" in caplog.text


def test_a_separate_test_table_is_only_measured_against(tmp_path):
    train = write(tmp_path, "a,target\n1,x\n3,y\n")
    test = write(tmp_path, "target,a\ny,100\n", "test.tsv")
    rows = load_data(train, target="classes", test=test).splits["test"].batch()
    assert (rows["x"].tolist(), rows["target"].tolist()) == ([[98]], [1])
    with pytest.raises(DslcError, match=r"line 2.*'z' is a class that the training table lacks"):
        load_data(train, target="classes", test=write(tmp_path, "a,target\n1,z\n", "test.csv"))


def test_vocabularies_number_the_training_values_from_one(tmp_path):
    path = write(tmp_path, "home,away,t,target\nb,c,1,1\nc,a,2,2\nb,c,3,0\nnew,a,4,3\n")
    inputs = [Input(name, ["batch"], "int32", vocabulary="teams") for name in ("home", "away")]
    columns = {"home": "home", "away": "away"}
    data = load_data(path, inputs, columns=columns, time_column="t", test=0.25)
    assert data.preprocessing.sizes == {"teams": 4}
    assert data.splits["train"].stored("home").tolist() == [2, 3, 2]
    assert [data.splits["test"].stored(name).tolist() for name in columns] == [[0], [1]]


def test_binary_targets_and_masks(tmp_path):
    path = write(tmp_path, "a,sick,p,q,counts\n1,yes,0.5,TRUE,true\n2,no,1,false,0\n")
    needs = {"target": Need("binary"), "counts": Need("mask")}
    for target, expected in [("sick", [[1], [0]]), (["p", "q"], [[0.5, 1], [1, 0]])]:
        data = load_data(path, needs=needs, columns={"x": "a", "target": target})
        assert data.splits["train"].batch()["target"].tolist() == expected
        assert data.splits["train"].batch()["counts"].tolist() == [True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {}}, "data.columns.target: set this"),
        ({"columns": {"target": "specie"}}, "did you mean 'species'"),
        ({"columns": {"x": ["species"], "target": "species"}}, "both the target and an input"),
        ({"columns": {"y": ["sex"], "target": "species"}}, "'y' is not an input"),
        ({"column_types": {"sex": "number"}}, "line 2, column 'sex': 'male' is not a number"),
        ({"column_types": {"species": "ignore"}}, "which data.columns uses"),
        ({"inputs": [features(shape=["batch", 7])]}, "make 10 features"),
        ({"inputs": [features(), features(name="z")]}, "must list the columns"),
        ({"target": "binary"}, "use cross_entropy"),
        ({"target": "values"}, "'Adelie' is not a number"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(DslcError, match=message):
        load_data(PENGUINS, **{"target": "classes", "columns": {"target": "species"}, **options})
