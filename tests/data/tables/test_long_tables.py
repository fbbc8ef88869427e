"""Plain lines and short decimals are read many at a time, and must give what the rest gives."""

import csv
import random

import numpy as np
import pytest

from dslc_runtime.data import Settings
from dslc_runtime.data.tables.numbers import read_numbers
from dslc_runtime.data.tables.table import open_table
from tests.data.helpers import write

ODD_LINES = ['"a,b",1,2', '"two\nlines",1,2', "a, 1, 2", " a,1,2", ",1,2", "", ",,", "a,1,"]


def numbers_of(folder, cells, mark="."):
    path = write(folder, "a;b\n" + "".join(f"{x.replace('.', mark)};0\n" for x in cells))
    with open_table(path, Settings(decimal=mark)) as table:
        return read_numbers(table.column("a"))


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("most_digits", [3, 13, 14, 15, 16, 20])
def test_decimals_are_pythons(tmp_path, most_digits, mark):
    chance, cells = random.Random(most_digits), []
    for _ in range(3000):
        digits = "".join(chance.choices("0123456789", k=chance.randint(1, most_digits)))
        at = chance.randint(0, len(digits))
        cells.append(f"{chance.choice(['', '-'])}{digits[:at]}.{digits[at:]}".removesuffix("."))
    found, expected = numbers_of(tmp_path, cells, mark), list(map(float, cells))
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(expected))  # of zeros too


@pytest.mark.parametrize("cell", ["1-2", "--1", "1.2.3", ".-1", "-.", ".", "-", "1..2"])
def test_what_only_looks_like_a_decimal_is_no_number(tmp_path, cell):
    for cells in ([cell, "1.5", "2"], ["1.5", "2", cell]):
        assert np.isfinite(numbers_of(tmp_path, cells)).tolist() == [x != cell for x in cells]


@pytest.mark.parametrize("odd", ODD_LINES)
@pytest.mark.parametrize("at", [2047, 2048, 4096])
def test_an_odd_line_far_down_keeps_its_place(tmp_path, odd, at):
    lines = [f"r{row},{row},{row % 7}" for row in range(4096)]
    lines.insert(at, odd)
    path = write(tmp_path, "\r\n".join(["name,x,y", *lines]))
    expected, line = {}, 2
    for text in lines:
        if any(cells := next(csv.reader([text]), [])):
            expected[line] = [cell.strip() for cell in cells]
        line += 1 + text.count("\n")
    with open_table(path, Settings()) as table:
        rows = zip(*(cells.as_written() for cells in table.columns), strict=True)
        assert dict(zip(table.store.lines, map(list, rows), strict=True)) == expected
