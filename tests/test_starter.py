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
