"""One table, saved in random ordinary ways, gives the clean table's predictions or a message."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import dslc
from dslc.starter import write_starter
from tests.training.support import load

ROWS = 60
TRAINED = 36  # the earliest rows
UNITS = ["{} m2", "{}%", "${}", "{} €", "{}kg"]
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%d.%m.%Y", "%b %d, %Y", "%Y%m%d"]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


def clean_table():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=ROWS),
            "area": random.uniform(30, 1400, ROWS).round(1),
            "age": random.uniform(0, 60, ROWS).round(2),
            "city": random.choice(["Köln", "Lyon", "Le Havre"], ROWS),
        }
    )
    table["rent"] = (
        200 + table["area"] - 3 * table["age"] + 90 * (table["city"] == "Lyon")
    ).round()
    table.loc[[3, 17, 40], "age"] = np.nan
    table.loc[[8, 22], "city"] = None
    return table


CLEAN = clean_table()


def save(random, path, units, shuffles):
    """Returns what it chose."""

    def pick(*options):
        return options[random.integers(len(options))]

    chosen = {
        "delimiter": pick(",", ",", ";", "\t", "|", " ", "lined up"),
        "decimal": pick(".", ".", ","),
        "gap": pick("", "NA", "NaN", "null", "n/a", "?", "#N/A", "-999"),
        "date": pick(*DATES),
        "index": pick(None, None, "", "Unnamed: 0", "__index_level_0__"),
        "constants": pick({}, {"site": "north"}, {"version": "3", "rate": "0.25"}),
        "encoding": pick(*ENCODINGS),
        "line_end": pick("\n", "\r\n"),
        "title": pick("", "", "Flats to let\n\n"),
        "header": pick(*[True] * 11, False),
    }
    table = CLEAN.assign(
        day=CLEAN["day"].dt.strftime(chosen["date"]), city=CLEAN["city"].fillna("")
    )
    for name in ("area", "age", "rent"):
        numbers = [str(each).replace(".", chosen["decimal"]) for each in CLEAN[name]]
        spelled = pd.Series(map(units.get(name, "{}").format, numbers))
        table[name] = spelled.mask(CLEAN[name].isna(), chosen["gap"])
    table = table.assign(**chosen["constants"])
    table = table[random.permutation(table.columns)]
    if shuffles:
        table = table.iloc[random.permutation(ROWS)]
    if chosen["index"] is not None:
        table.insert(0, chosen["index"], table.index)
    options = {"index": False, "header": chosen["header"]}
    if chosen["delimiter"] == "lined up":
        text = table.to_string(**options, col_space=14)
    else:
        text = table.to_csv(**options, sep=chosen["delimiter"], lineterminator="\n")
    path.write_text(chosen["title"] + text, chosen["encoding"], newline=chosen["line_end"])
    return chosen


def trained(path):
    """The data of `--init`'s spec, and a model with one optimum, whatever its columns' order."""
    write_starter(path, "rent", spec_path := path.with_suffix(".json"))
    spec = json.loads(spec_path.read_text("utf-8"))
    types = spec["data"].get("column_types", {}) | {"day": "ignore"}
    spec["data"] |= {"root": str(path.parent), "time_column": "day", "column_types": types}
    spec["data"] |= {"validation": 0.2, "test": 0.2}
    spec["inputs"] = [{"name": "x", "shape": ["batch", "features"]}]
    spec["model"] = {"name": "m", "batch": "all", "dtype": "float64"}
    spec["layers"] = [{"kind": "linear", "out_features": 1}]
    spec["optimizer"] = {"kind": "lbfgs"}
    spec["training"] = {"steps": 40}
    model = load(spec)
    model.fit()
    return model


def refusal(chosen):
    if chosen["header"]:
        return re.escape(repr(chosen["gap"]))  # one that training did not see
    # With no header to show otherwise, a comma in every row may be what parts the cells.
    has_commas = (
        chosen["delimiter"] in (" ", "lined up") and "," in chosen["date"] + chosen["decimal"]
    )
    return "header seems to be missing" + "|has no column|row has . cells" * has_commas


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    CLEAN.to_csv(path := tmp_path_factory.mktemp("clean") / "table.csv", index=False)
    found = trained(path).predict(path).ravel()
    ages = CLEAN["age"].fillna(CLEAN["age"][:TRAINED].mean())
    x = np.column_stack([np.ones(ROWS), CLEAN["area"], ages, pd.get_dummies(CLEAN["city"])])
    weights = np.linalg.lstsq(x[:TRAINED], CLEAN["rent"][:TRAINED])[0]
    np.testing.assert_allclose(found, x @ weights, 1e-4)
    return found


@pytest.mark.parametrize(
    "seed", [*range(40), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(40, 300))]
)
def test_saved_anyhow(tmp_path, caplog, expected, seed):
    random, path = np.random.default_rng(seed), tmp_path / "table.csv"
    units = {name: str(random.choice(UNITS)) for name in ("area", "rent") if random.random() < 0.4}
    chosen = save(random, path, units, shuffles=random.random() < 0.5)
    if not chosen["header"]:
        with pytest.raises(dslc.DslcError, match=refusal(chosen)):
            trained(path)
        return
    model = trained(path)
    if chosen["gap"] == "-999":
        assert 'rows hold "-999"' in caplog.text
        return
    np.testing.assert_allclose(model.predict(CLEAN).ravel(), expected, 1e-4, err_msg=str(chosen))

    chosen = save(random, path, units, shuffles=False)  # new rows have ways of their own
    caplog.clear()
    try:
        found = model.predict(path).ravel()
    except dslc.DslcError as error:
        assert re.search(refusal(chosen), str(error)), chosen
        return
    if chosen["gap"] == "-999":
        assert "column 'age' (-999" in caplog.text
    else:
        np.testing.assert_allclose(found, expected, 1e-4, err_msg=str(chosen))
