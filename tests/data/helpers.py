"""Short ways to load data in tests."""

from pathlib import Path

import numpy as np

from dslc_runtime.data import Input, Need, Request, Settings, load

PENGUINS = Path(__file__).parents[2] / "testdata" / "penguins.csv"


def features(**options):
    return Input(**{"name": "x", "shape": ["batch", "features"], "dtype": "float32", **options})


def load_data(train, inputs=None, target="values", needs=None, seed=0, **settings):
    needs = needs or ({"target": Need(target)} if target else {})
    settings = Settings(train=train, **settings)
    return load(Request(inputs or [features()], settings, needs, seed=seed))


def write(folder, text, name="table.csv"):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def load_column(folder, cells, kind=None, delimiter=",", **settings):
    """The unscaled features of a column `a` with these cells."""
    rows = [("a", "target"), *((cell, str(7 * row + 2)) for row, cell in enumerate(cells))]
    path = write(folder, "".join(delimiter.join(row) + "\n" for row in rows))
    types = {"a": kind} if kind else {}
    values = load_data(path, column_types=types, **settings).splits["train"].stored("x")
    return np.asarray(values, np.float64)
