"""The spec that `--init` writes for a table learns, and goes wherever any other spec does."""

import csv
import json
import sys

import numpy as np
import pytest

from tests.emit.c.building import built, run
from tests.training.support import REFERENCE, command, process

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


def write_table(name, rows, seed):
    """Each of a gap, a step in a number, and a category of many values adds 1 to the price."""
    random = np.random.default_rng(seed)
    shops, sizes = random.integers(120, size=rows), random.lognormal(size=rows)
    is_gap = random.random(rows) < 0.4
    prices = 1.0 * is_gap + (sizes > 1) + shops % 2 + 0.01 * random.normal(size=rows)
    ages = np.where(is_gap, "", random.integers(20, 60, rows).astype(str))
    columns = {"shop": [f"s{x}" for x in shops], "size": sizes, "age": ages, "price": prices}
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return prices


def trained(*options):
    write_table("train.csv", 700, 0)
    command("--init", "train.csv", "--target", "price", "--out", "spec.json").succeeded()
    command("--run", "spec.json", "--out", "run", "--threads", 1, *options).succeeded()


def numbers(printed):
    return np.array(printed.split()[1:], float)


def predicted(model):
    return numbers(command("--predict", model, "--input", "new.csv", *REFERENCE).succeeded().out)


def test_gaps_steps_and_large_categories_are_learnt():
    trained("--set", "training.epochs=15")
    prices = write_table("new.csv", 101, 1)
    assert np.square(predicted("run") - prices).mean() < 0.08  # each that is missed costs 0.25


@pytest.mark.slow
def test_it_exports_and_emits(tmp_path):
    import onnxruntime

    trained("--set", "training.epochs=3")
    write_table("new.csv", 37, 1)
    expected = predicted("run")
    command("--export", "run", "--out", "model.onnx").succeeded()
    np.testing.assert_allclose(predicted("model.onnx"), expected, atol=1e-5)
    x = np.array([[1.5, np.nan, 0], [1.5, np.nan, 1]], np.float32)
    inputs = {"x": x, "category1": np.ones(2, np.int32)}
    (unflagged, flagged), *_ = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
    assert unflagged == flagged

    command("--emit", "run", "--out", "project").succeeded()
    process(sys.executable, "project/train.py", "--out", "again", "--threads", 1).succeeded()
    np.testing.assert_array_equal(predicted("again"), expected)
    in_c = built("run", tmp_path / "gen", "predict")
    np.testing.assert_allclose(numbers(run(in_c / "predict", "new.csv").out), expected, atol=1e-5)


@pytest.mark.parametrize(
    "table",
    [
        "a,b\n1,x\n2,y\n",
        "a,b\n" + "".join(f"s{row % 110},{row % 7 / 3}\n" for row in range(440)),
        "a,c,b\n" + "".join(f"{row % 2},5,{'xy'[row == 0]}\n" for row in range(41)),
    ],
    ids=["two rows", "only a large category", "a class of one row"],
)
def test_odd_tables_get_a_spec_that_runs(tmp_path, table):
    (tmp_path / "t.csv").write_text(table)
    command("--init", "t.csv", "--target", "b", "--out", "spec.json").succeeded()
    done = command("--run", "spec.json", "--set", "training.epochs=2", "--json", *REFERENCE)
    assert np.isfinite(json.loads(done.succeeded().out)["final_loss"])
