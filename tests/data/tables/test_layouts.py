"""Tables that are split by spaces, have no header, or hold empty rows."""

import io

import numpy as np
import pandas as pd
import pytest

from dslc_runtime.data import read_inputs
from dslc_runtime.errors import DslcError
from tests.data.helpers import features, load_data, write

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "area": RANDOM.uniform(3, 140, 30).round(1),
        "floor": RANDOM.integers(-1, 12, 30),
        "city": RANDOM.choice(["Lyon", "Bordeaux", "Aix"], 30),
        "target": RANDOM.uniform(200, 1500, 30).round(2),
    }
)
SPACED = FRAME.replace({"Aix": "Le Havre"}).rename(columns={"area": "floor area"})
GAPS = FRAME.assign(area=FRAME["area"].mask(FRAME.index % 7 == 3))


def saved_by_numpy(frame, **options):
    np.savetxt(text := io.StringIO(), frame.to_numpy(float), header=" ".join(frame), **options)
    return text.getvalue()


NUMBERS = FRAME.drop(columns="city")
BY_SPACES = {
    "one space": (FRAME, FRAME.to_csv(sep=" ", index=False)),
    "one space, quoted": (SPACED, SPACED.to_csv(sep=" ", index=False)),
    "one space, empty cells": (GAPS, GAPS.to_csv(sep=" ", index=False)),
    "one space, decimal commas": (FRAME, FRAME.to_csv(sep=" ", index=False, decimal=",")),
    "a space at each end": (FRAME, FRAME.to_csv(sep=" ", index=False, lineterminator=" \r\n")),
    "lined up": (FRAME, FRAME.to_string(index=False)),
    "lined up, NaN": (GAPS, GAPS.to_string(index=False)),
    "lined up, empty cells": (GAPS, GAPS.to_string(index=False, na_rep="")),
    "lined up, spaces inside": (SPACED, SPACED.to_string(index=False)),
    "lined up, under a title": (FRAME, "Flats to let\n\n" + FRAME.to_string(index=False)),
    "lined up, underlined": (
        FRAME,
        FRAME.to_string(index=False).replace("\n", "\n----- ----- -------- -------\n", 1),
    ),
    "to the left": (
        FRAME,
        "".join(f"{a:<8}{b:<7}{c:<12}{d}\n" for a, b, c, d in [FRAME, *FRAME.values]),
    ),
    "uneven runs": (
        FRAME,
        "".join(f" {a}  {b}\t {c} {d}\n" for a, b, c, d in [FRAME, *FRAME.values]),
    ),
    "NumPy": (NUMBERS, saved_by_numpy(NUMBERS)),
}


@pytest.mark.parametrize("how", BY_SPACES)
def test_spaces_set_columns_apart(tmp_path, how):
    frame, text = BY_SPACES[how]
    found, clean = load_data(write(tmp_path, text, "table.txt")), load_data(frame)
    assert found.preprocessing.inputs == clean.preprocessing.inputs
    assert found.fingerprint() == clean.fingerprint()


def test_spaces_inside_one_column_do_not(tmp_path):
    path = write(tmp_path, "weight\n" + "".join(f"{row + 0.5} kg\n" for row in range(9)))
    assert load_data(path, target=None).splits["train"].stored("x")[:2].tolist() == [[0.5], [1.5]]


DAYS = pd.date_range("2024-01-01", periods=30).strftime("%Y-%m-%d")
HEADLESS = {
    "numbers": NUMBERS,
    "numbers and texts": FRAME,
    "a text first": FRAME[["city", "area"]],
    "a gap in the first row": GAPS[3:],
    "dates": FRAME[["target"]].assign(day=DAYS),
    "units": FRAME.assign(area=FRAME["area"].map("{} m2".format)),
    "one column": FRAME[["target"]],
}


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
@pytest.mark.parametrize("how", HEADLESS)
def test_a_missing_header_is_noticed(tmp_path, how, delimiter):
    path = write(tmp_path, HEADLESS[how].to_csv(sep=delimiter, index=False, header=False))
    with pytest.raises(DslcError, match=r"line 1: .* header seems to be missing.*data\.header"):
        load_data(path, target=None)


def test_names_that_come_again_as_values_draw_a_warning(tmp_path, caplog):
    load_data(write(tmp_path, "red,small\nblue,large\nred,large\nblue,small\n"), target=None)
    assert "the header may be missing" in caplog.text


@pytest.mark.parametrize("names", [[2019, 2020, 2021], [0, 1, 2], [400, 410, 420]])
def test_numbers_may_name_columns(tmp_path, caplog, names):
    frame = pd.DataFrame(RANDOM.uniform(0, 3000, (20, 3)), columns=names).assign(target=1.5)
    data = load_data(write(tmp_path, frame.to_csv(index=False)), target_transform="none")
    assert [x.name for x in data.preprocessing.inputs["x"].columns] == list(map(str, names))
    assert not caplog.text


def predicted_on(data, path):
    return read_inputs(data.preprocessing, {None: path}, ["x"]).stored("x")


def test_columns_with_no_header_go_by_their_places(tmp_path):
    frame = FRAME[["area", "target", "floor", "city"]]

    def saved(columns):
        return write(tmp_path, frame[columns].to_csv(index=False, header=False))

    data = load_data(saved(list(frame)), header=False, columns={"target": "column 2"})
    expected = load_data(frame).splits["train"].stored("x")
    np.testing.assert_array_equal(data.splits["train"].stored("x"), expected)
    for columns in (list(frame), ["area", "floor", "city"]):
        np.testing.assert_array_equal(predicted_on(data, saved(columns)), expected)
    with pytest.raises(DslcError, match="has 2 columns; with no header, it needs the 4"):
        predicted_on(data, saved(["area", "floor"]))


@pytest.mark.parametrize("empty", [",", '"",""', " , "])
@pytest.mark.parametrize("place", [0, 1])
def test_an_empty_row_gets_a_prediction(tmp_path, caplog, empty, place):
    data, found = load_data(NUMBERS), []
    for gaps in (empty, "NA,NA"):
        rows = ["40,1", "120,3"]
        rows.insert(place, gaps)
        found.append(predicted_on(data, write(tmp_path, "\n".join(["area,floor", *rows, ""]))))
    np.testing.assert_array_equal(*found)
    assert f"1 row is empty, and taken as gaps; the first is line {place + 2}" in caplog.text


def test_empty_rows_at_the_end_misplace_no_prediction_and_are_counted(tmp_path, caplog):
    path = write(tmp_path, "area,floor\n40,1\n,\n,\n")
    assert predicted_on(load_data(NUMBERS), path).tolist() == [[40, 1]]
    assert "2 rows are empty, and left out; the first is line 3" in caplog.text


def test_blank_lines_are_no_rows_among_several_columns(tmp_path, caplog):
    path = write(tmp_path, "area,floor\n\n40,1\n\n120,3\n\n\n")
    assert predicted_on(load_data(NUMBERS), path).tolist() == [[40, 1], [120, 3]]
    assert not caplog.text


def test_an_empty_row_is_left_out_of_training_with_a_word(tmp_path, caplog):
    data = load_data(write(tmp_path, "a,target\n1,5\n,\n3,7\n,\n"))
    assert data.splits["train"].stored("x").tolist() == [[1], [3]]
    assert "2 rows are empty, and left out; the first is line 3" in caplog.text


def test_a_blank_line_in_a_series_of_one_column_is_a_gap(tmp_path, caplog):
    def windows(gap):
        path = write(tmp_path, f"target\n8\n6\n10\n{gap}\n13\n18\n4\n8\n\n")
        data = load_data(path, [features(shape=["batch", 2, 1])], window={"length": 2})
        return data.fingerprint(), predicted_on(data, path).tolist()

    assert windows("") == windows("NA")
    assert len(windows("")[1]) == 7
    assert "1 row is empty, and taken as gaps; the first is line 5" in caplog.text


@pytest.mark.parametrize("name", ["flats.dat", "flats.data"])
def test_a_vague_suffix_is_a_table_where_one_is_expected(tmp_path, name):
    path = write(tmp_path, FRAME.to_csv(sep=" ", index=False), name)
    data = load_data(path)
    assert data.fingerprint() == load_data(FRAME).fingerprint()
    assert len(read_inputs(data.preprocessing, {None: path}, ["x"])) == len(FRAME)
