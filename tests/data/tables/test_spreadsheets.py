"""A table as spreadsheets save it gives the clean file's result, or is refused by line."""

import csv
import re
import unicodedata

import duckdb
import numpy as np
import pytest

from dslc_runtime.errors import DslcError
from tests.data.helpers import load_column, load_data, write

CLEAN = """\
day,city,price,count,label
2024-01-05,Zürich,1234.5,3750,café
2024-01-31,Köln,-0.25,12,thé
2024-02-13,Lyon,NA,181,café
2024-03-01,NA,18,7,thé
"""
SEMICOLONS = CLEAN.replace(",", ";")


def dates(spelling):
    return re.sub(r"(\d{4})-(\d\d)-(\d\d)", spelling, CLEAN)


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


SAVED = {
    "BOM": CLEAN.encode("utf-8-sig"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands points": SEMICOLONS.replace(".", ",")
    .replace("1234", "1.234")
    .replace("3750", "3.750"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("3750", '"3,750"'),
    "thousands spaces": CLEAN.replace("1234", "1\xa0234").replace("-0.25", "−0.25"),
    "title": "Sales, first quarter\n\n" + CLEAN,
    "padded title": "Sales,,,,\nExported,2024-05-01,,,\n,,,,\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": "\n" + CLEAN.replace("café\n", "café\n\n,,,,\n  \n") + '"","","","",""\n',
    "empty columns": each_line(lambda line: f",{line},,"),
    "quotes": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "spaces": CLEAN.replace(",", " , "),
    "headers": CLEAN.replace("day", " Day ").replace("label", "LABEL\xa0"),
    "combining accents": unicodedata.normalize("NFD", CLEAN),
    "empty cells": CLEAN.replace("NA", ""),
    "other gaps": CLEAN.replace("NA", "n/a", 1).replace("NA", "null"),
    "day first": dates(r"\3/\2/\1"),
    "month first": dates(r"\2/\3/\1 12:00 AM"),
    "dotted": dates(r"\3.\2.\1"),
    "year first": dates(r"\1/\2/\3"),
    "compact": dates(r"\1\2\3"),
    "month names": dates(lambda day: f"{day[3]}-{['Jan', 'Feb', 'Mar'][int(day[2]) - 1]}-24"),
    "offset": dates(r"\1-\2-\3T02:00:00+02:00"),
    "serial": dates(
        lambda day: str((np.datetime64(day[0]) - np.datetime64("1899-12-30")).astype(int))
    ),
}


def read(path):
    settings = {"columns": {"target": "label"}, "column_types": {"day": "date"}}
    return load_data(path, target="classes", **settings)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read(write(tmp_path_factory.mktemp("clean"), CLEAN))


def test_the_clean_table(clean):
    values = clean.splits["train"].stored("x")
    assert values[:, 0].tolist() == [19727, 19753, 19766, 19783]
    assert values[:, 7:10].tolist() == [[0, 0, 1], [1, 0, 0], [0, 1, 0], [0, 0, 0]]
    np.testing.assert_allclose(values[:, 10], [1234.5, -0.25, (1234.5 - 0.25 + 18) / 3, 18])
    assert values[:, 11].tolist() == [3750, 12, 181, 7]
    assert clean.preprocessing.class_names == ["café", "thé"]


@pytest.mark.parametrize("how", SAVED)
def test_as_saved(tmp_path, clean, how):
    saved = read(write(tmp_path, SAVED[how]))
    assert saved.fingerprint() == clean.fingerprint()
    assert saved.preprocessing.inputs["x"].columns[1].values == ["Köln", "Lyon", "Zürich"]


def test_parquet_and_data_frames(tmp_path, clean):
    table = duckdb.connect().read_csv(str(write(tmp_path, CLEAN)), na_values=["NA"])
    folder = tmp_path / "year=1999"
    folder.mkdir()
    table.write_parquet(str(folder / "it's [1].parquet"))
    table.limit(1).write_parquet(str(folder / "it's 1.parquet"))
    assert read(folder / "it's [1].parquet").fingerprint() == clean.fingerprint()
    pandas = pytest.importorskip("pandas")
    frame = pandas.read_csv(tmp_path / "table.csv", parse_dates=["day"], dtype={"city": "category"})
    assert read(frame).fingerprint() == clean.fingerprint()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace(",12,", ","), "line 5: this row has 4 cells.*line 3.*has 5"),
        (CLEAN.replace(",12,", ",12,5,"), "line 3: this row has 6 cells"),
        (CLEAN.replace("Lyon", '"Lyon'), "line 4: a quote is left open"),
        (CLEAN + "\nTotal,,1252.25,3950,\n", "line 7: this is a row of totals"),
        (
            CLEAN.replace("Köln", '"K\nöln"').replace("181", "12 kg"),
            "line 5, column 'count': '12 kg'",
        ),
        (CLEAN.replace("181", "inf"), "line 4, column 'count': 'inf'"),
        (CLEAN.replace("181", "1_81"), "line 4, column 'count': '1_81'"),
        (CLEAN.replace("-0.25", '"-0,25"'), "line 3, column 'price': '-0,25'"),
        (CLEAN.replace("02-13", "02-30"), "line 4, column 'day': '2024-02-30' is not a date"),
        (CLEAN.replace("count", "price"), "columns 'price', 'price'"),
        (CLEAN.splitlines()[0], "a header and no rows"),
        ("\n\n", "is empty"),
        ("", "is empty"),
        ("1.5,2\n3,4\n", "line 1: this looks like data, so the header seems to be missing"),
        (CLEAN.encode("utf-16-le"), "set data.encoding"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_read_is_refused_by_line(tmp_path, text, message):
    with pytest.raises(DslcError, match=message):
        read(write(tmp_path, text))


def test_a_sum_with_no_label_is_a_total_too(tmp_path):
    rows = "".join(f"{'ab'[row % 2]},{row + 0.5}\n" for row in range(10))
    with pytest.raises(DslcError, match="line 12: this is a row of totals"):
        load_data(write(tmp_path, f"kind,target\n{rows},50\n"))


def test_a_doubtful_decimal_mark_needs_a_setting(tmp_path):
    cells = ["12", "3.750"]
    with pytest.raises(DslcError, match=r"line 3, column 'a': '3\.750' may be.*data\.decimal"):
        load_column(tmp_path, cells, delimiter=";")
    assert load_column(tmp_path, cells, delimiter=";", decimal=",").tolist() == [[12], [3750]]
    assert load_column(tmp_path, cells, delimiter=";", decimal=".").tolist() == [[12], [3.75]]
    assert load_column(tmp_path, cells).tolist() == [[12], [3.75]]


def test_a_doubtful_date_needs_a_setting(tmp_path):
    cells = ["01/02/03", "02/02/03"]
    with pytest.raises(DslcError, match=r"line 2, column 'a': '01/02/03' can be read as"):
        load_column(tmp_path, cells, "date")
    days = load_column(tmp_path, cells, "date", date_format="%d/%m/%y")[:, 0]
    assert days.astype("datetime64[D]").astype(str).tolist() == ["2003-02-01", "2003-02-02"]


@pytest.mark.parametrize("cells", [["1.5", "2"], ["1,5", "2,5"], ["2", "1,5", "3,25"]])
def test_one_column(tmp_path, cells):
    data = load_data(write(tmp_path, "\n".join(["size", *cells])), target=None)
    expected = [[float(cell.replace(",", "."))] for cell in cells]
    assert data.splits["train"].stored("x").tolist() == expected


def test_what_comes_late_in_a_long_file_counts(tmp_path):
    text = "a,b,target\n" + "1,plain,5\n" * 40_000 + "1.6,½ µm,6\n"
    for encoding in ("utf-8", "cp1252"):
        data = load_data(write(tmp_path, text.encode(encoding)))
        np.testing.assert_allclose(data.splits["train"].stored("x")[-2:], [[1, 1, 0], [1.6, 0, 1]])
        assert data.preprocessing.inputs["x"].columns[1].values == ["plain", "½ µm"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("cell", ["€", "°C", "£5", "×", "ÉÉ", "½ µm", "“x” – y", "é\x1b[0m"])
def test_one_odd_character_is_enough_to_show_the_encoding(tmp_path, caplog, encoding, cell):
    data = load_data(write(tmp_path, f"a,target\nA,1\n{cell},2\n".encode(encoding)))
    assert data.preprocessing.inputs["x"].columns[0].values == ["A", cell]
    assert ("is read as Windows-1252" in caplog.text) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("encoding", "words", "message"),
    [
        ("cp1250", "Gdańsk Poznań", "is read as Windows-1252, and holds 'ñ'"),
        ("cp1251", "Омск Тула", "is read as Windows-1252, and holds 'ÎìñêÒóëà'"),
        ("gbk", "北京 上海", "is read as Windows-1252, and holds '±¾©ÉÏº£'"),
        ("cp932", "東京 大阪", "is not UTF-8, UTF-16 or Windows-1252"),
    ],
)
def test_another_encoding_draws_a_message_until_it_is_named(
    tmp_path, caplog, encoding, words, message
):
    path = write(tmp_path, "city,target\n{},1\n{},2\n".format(*words.split()).encode(encoding))
    try:
        load_data(path)
        said = caplog.text
    except DslcError as error:
        said = str(error)
    assert message in said
    assert "set data.encoding" in said
    (column,) = load_data(path, encoding=encoding).preprocessing.inputs["x"].columns
    assert column.values == sorted(words.split())


def test_settings_overrule_what_would_be_found(tmp_path):
    text = "a:b:c\nгород:target\nОмск:-999\nТула:1\nОмск:2\n".encode("cp1251")
    settings = {"encoding": "cp1251", "delimiter": ":", "skip_rows": 1, "missing": ["-999"]}
    data = load_data(write(tmp_path, text), **settings)
    assert data.preprocessing.inputs["x"].columns[0].values == ["Омск", "Тула"]
    assert data.splits["train"].rows.tolist() == [1, 2]


def test_names_and_cells_are_never_sql(tmp_path):
    name, cell = "a'); DROP VIEW rows; --\"", "'); SELECT error('run"
    text = '"{}",target\n{},1\nb,2\n'.format(name.replace('"', '""'), cell)
    data = load_data(write(tmp_path, text, "it's *.CSV"), missing=["'"], columns={"x": [name]})
    assert data.preprocessing.inputs["x"].columns[0].values == [cell, "b"]


def test_a_wide_table_keeps_its_columns_and_rows_in_order(tmp_path):
    values = np.random.default_rng(0).integers(2, 1000, (2500, 101))
    header = ",".join([*(f"x{place}" for place in range(100)), "target"])
    np.savetxt(tmp_path / "wide.csv", values, "%d", ",", header=header, comments="")
    train = load_data(tmp_path / "wide.csv", target_transform="none").splits["train"]
    np.testing.assert_array_equal(np.hstack([train.stored("x"), train.stored("target")]), values)


@pytest.mark.parametrize("count", [15, pytest.param(600, marks=pytest.mark.slow)])
def test_a_damaged_table_is_refused_or_keeps_every_row(tmp_path, count):
    """Python's own CSV reader counts the rows."""
    random = np.random.default_rng(count)
    pieces = [*',,;\t"\n\r \0.-e0#\\\ufeff\x1a', '""', "nan", "1e400", "9" * 400, ""]
    outcomes = set()
    for _ in range(count):
        text = CLEAN
        for _ in range(random.integers(1, 4)):
            place = random.integers(CLEAN.index("\n") + 1, len(text))
            piece = pieces[random.integers(len(pieces))]
            text = text[:place] + piece + text[place + random.integers(3) :]
        path = write(tmp_path, text)
        try:
            data = read(path)
        except DslcError as error:
            assert str(path) in str(error) or "two classes" in str(error), repr(text)
            outcomes.add("refused")
            continue
        with path.open(encoding="utf-8") as file:
            rows = [row for row in csv.reader(file) if "".join(row).strip(" \t\x1a")]
        assert len(data.splits["train"].entries["x"].values) == len(rows) - 1, repr(text)
        assert np.isfinite(data.splits["train"].batch()["x"]).all(), repr(text)
        outcomes.add("read")
    assert outcomes == {"read", "refused"}
