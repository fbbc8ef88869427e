import json

import pytest

from dslc.spec import load_spec
from dslc.starter import write_starter
from dslc_runtime.errors import DslcError
from tests.data.helpers import write

COLUMNS = {
    "": lambda row: row,
    "Order ID": lambda row: 1000 + 7 * row,
    "store_id": lambda row: row % 4,
    "name": lambda row: f"Person {row}",
    "day": lambda row: f"{row % 28 + 1}/02/2024",
    "notes": lambda row: "",
    "rooms": lambda row: ["1", "2", "3+"][row % 3],
    "age": lambda row: "?" if row == 5 else 20 + row % 30,
    "colour": lambda row: ["red", "blue"][row % 2],
    "stars": lambda row: row % 5 + 1,
    "price": lambda row: row * 1.5,
}


def table(tmp_path, **changed):
    columns = COLUMNS | changed
    rows = [columns, *([cell(row) for cell in columns.values()] for row in range(60))]
    return write(tmp_path, "".join(",".join(map(str, row)) + "\n" for row in rows))


def started(path, target):
    out = path.parent / "specs" / "first.json"
    notes = write_starter(path, target, out)
    load_spec(out)
    return json.loads(out.read_text()), "\n".join(notes)


def test_doubtful_columns_are_typed_and_explained(tmp_path):
    spec, notes = started(table(tmp_path), "PRICE")
    assert spec["data"]["train"] == "../table.csv"
    assert spec["data"]["column_types"] == {
        "column 1": "ignore",
        "Order ID": "ignore",
        "store_id": "category",
        "name": "ignore",
        "day": "date",
        "notes": "ignore",
        "rooms": "category",
    }
    assert "?" in spec["data"]["missing"]
    for said in ["'Order ID': left out, as it looks like an id", "'age': number", "as it is empty"]:
        assert said in notes


@pytest.mark.parametrize(
    ("target", "loss"),
    [("price", "mse"), ("age", "mse"), ("stars", "cross_entropy"), ("colour", "cross_entropy")],
)
def test_the_target_decides_the_task(tmp_path, target, loss):
    assert started(table(tmp_path), target)[0]["loss"]["kind"] == loss


def test_a_doubt_that_a_setting_can_settle_is_left_to_the_spec(tmp_path):
    spec, notes = started(table(tmp_path, day=lambda row: f"0{row % 9 + 1}/02/2024"), "price")
    assert spec["data"]["column_types"]["day"] == "date"
    assert "set data.date_format" in notes


def test_a_slip_among_numbers_is_refused_and_nothing_is_written(tmp_path):
    with pytest.raises(DslcError, match="line 9, column 'stars': '12 kg'"):
        started(table(tmp_path, stars=lambda row: "12 kg" if row == 7 else row % 5), "price")
    assert not (tmp_path / "specs").exists()


def test_a_spec_is_never_replaced(tmp_path):
    out = write(tmp_path, "mine", "spec.json")
    with pytest.raises(DslcError, match="exists already"):
        write_starter(table(tmp_path), "price", out)
    assert out.read_text() == "mine"


def test_units_are_named_in_the_spec(tmp_path):
    changed = {
        "age": lambda row: f"{20 + row % 30} years",
        "share": lambda row: "?" if row == 7 else f"{row % 4}%",
        "price": lambda row: f"${row * 1.5}",
        "way": lambda row: f"{row} {'km' if row % 2 else 'mi'}",
    }
    spec, notes = started(table(tmp_path, **changed), "price")
    assert spec["data"]["units"] == {"age": "years", "share": "%", "price": "$"}
    assert spec["data"]["column_types"].keys() & changed.keys() == {"way"}
    assert spec["loss"] == {"kind": "mse"}
    assert "'share': number in '%'" in notes


@pytest.mark.parametrize(
    ("code", "loss", "is_doubted"),
    [
        (lambda row: 110 * (row % 10), "cross_entropy", False),
        (lambda row: 110 * (row % 11), "mse", True),
        (lambda row: (row % 20) ** 2, "mse", True),
        (lambda row: 17 * (row % 50), "mse", False),
        (lambda row: row % 14 + 0.5, "mse", False),
    ],
)
def test_whole_numbers_that_repeat_may_be_classes(tmp_path, code, loss, is_doubted):
    spec, notes = started(table(tmp_path, code=code), "code")
    assert (spec["loss"]["kind"], "may be classes" in notes) == (loss, is_doubted)


def test_a_saved_index_is_left_out(tmp_path):
    spec, notes = started(table(tmp_path, __index_level_0__=lambda row: 3 * row), "price")
    assert spec["data"]["column_types"]["__index_level_0__"] == "ignore"
    assert "the index that was saved with a data frame" in notes


def test_with_no_header_the_target_goes_by_its_place(tmp_path):
    path = write(tmp_path, "".join(f"{row / 7:.2f},{'ab'[row % 2]}\n" for row in range(60)))
    with pytest.raises(DslcError, match=r'header seems to be missing.*--target "column 2"'):
        started(path, "a")
    spec, _ = started(path, "column 2")
    assert spec["data"]["header"] is False
