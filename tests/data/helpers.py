"""Short ways to load data in tests."""

from pathlib import Path

import numpy as np
import pandas as pd

from dslc_runtime.data import Input, Need, Request, Settings, load

PENGUINS = Path(__file__).parents[2] / "testdata" / "penguins.csv"
WEEK = np.array([0.8, 0.6, 1.0, 0.9, 1.3, 1.8, 0.4])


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


def shops(days=56, **levels):
    """Daily sales of each shop: its level, times a cycle of seven days."""
    dates = pd.date_range("2023-05-01", periods=days).strftime("%Y-%m-%d")
    cycle = np.resize(WEEK, days)
    parts = [{"shop": name, "day": dates, "sales": size * cycle} for name, size in levels.items()]
    return pd.concat(map(pd.DataFrame, parts), ignore_index=True)


def small_spec(shape=("features",), width=1, steps=20, **keys):
    """One hidden layer over all of a row. `keys` replace the spec's own."""
    return {
        "schema_version": 1,
        "model": {"name": "small", "batch": 32},
        "inputs": [{"name": "x", "shape": ["batch", *shape]}],
        "layers": [
            {"kind": "flatten"},
            {"kind": "linear", "out_features": 16, "activation": "relu"},
            {"name": "out", "kind": "linear", "out_features": width},
        ],
        "loss": {"kind": "mse"},
        "optimizer": {"kind": "adam", "learning_rate": 0.03, "schedule": {"kind": "cosine"}},
        "training": {"steps": steps, "log_every": 0},
        **keys,
    }
