"""Small tables of series, and the three commands."""

import csv
import io

import numpy as np

from tests.training.support import REFERENCE, command

SEASON = np.array([3.0, -1, -4, 2])


def quarters(count, first="2000-01"):
    return (np.datetime64(first, "M") + 3 * np.arange(count)).astype("datetime64[D]")


def quarterly(lengths=(30, 24, 17, 3), noise=0.3):
    """Rows of series whose sizes differ tenfold from one to the next."""
    random, rows = np.random.default_rng(0), []
    for number, length in enumerate(lengths):
        values = 20 + np.resize(SEASON, length) + noise * random.normal(size=length)
        values *= 10.0 ** (number % 4)
        rows += [(f"s{number}", *row) for row in zip(quarters(length), values, strict=True)]
    return rows


def write_table(path, rows, header=("shop", "when", "sold")):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def init(table, *options, horizon=3, group="shop"):
    columns = ["--target", "sold", "--time", "when", *["--group", group] * bool(group)]
    out = table.with_name("spec.json")
    return command("--init", table, *columns, "--horizon", horizon, *options, "--out", out)


def train(folder, steps=1):
    settings = ["--set", f"training.steps={steps}", "--set", "model.batch=32"]
    command(
        "--run", folder / "spec.json", "--out", folder / "run", *settings, *REFERENCE
    ).succeeded()
    return folder / "run"


def forecast(model, table, *options):
    return command("--predict", model, "--input", table, "--forecast", *options, *REFERENCE)


def rows_in(outcome):
    return list(csv.DictReader(io.StringIO(outcome.succeeded().out)))
