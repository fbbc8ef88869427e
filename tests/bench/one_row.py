"""The time of one prediction from Python, and of reading a table of many columns.

    python -m tests.bench.one_row

Each time is the median of many calls, after one that compiles.
"""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import dslc
from tests.data.helpers import PENGUINS, load_data

WIDE = {
    "schema_version": 1,
    "model": {"name": "wide", "batch": 32},
    "inputs": [{"name": "x", "shape": ["batch", "features"]}],
    "layers": [{"kind": "linear", "out_features": 1}],
    "loss": {"kind": "mse"},
    "optimizer": {"kind": "sgd", "learning_rate": 0.001},
    "training": {"steps": 1},
}


def milliseconds(call, times):
    call()
    taken = []
    for _ in range(times):
        start = time.perf_counter()
        call()
        taken.append(time.perf_counter() - start)
    return 1000 * statistics.median(taken)


def numbers(rows, columns):
    values = np.random.default_rng(0).normal(size=(rows, columns + 1))
    return pd.DataFrame(values, columns=[*(f"x{place}" for place in range(columns)), "target"])


def show(name, model, frame):
    row = frame.iloc[:1]
    cells = row.to_dict("records")[0]
    forms = (row, cells, {key: str(cell) for key, cell in cells.items()})
    times = (milliseconds(partial(model.predict, form), 500) for form in forms)
    print(f"| {name} | {' | '.join(f'{each:.2f}' for each in times)} |", flush=True)


def main():
    print("| One row of | Data frame, ms | Dict, ms | Dict of texts, ms |\n|---|---|---|---|")
    model = dslc.load(PENGUINS.with_suffix(".json"), overrides=["training.epochs=1"])
    model.fit()
    show("penguins", model, pd.read_csv(PENGUINS))
    for columns in (30, 300):
        model, frame = dslc.load(WIDE), numbers(64, columns)
        model.fit(frame)
        show(f"{columns} numbers", model, frame)
    with tempfile.TemporaryDirectory() as folder:
        numbers(640, 1000).to_csv(path := Path(folder) / "wide.csv", index=False)
        seconds = milliseconds(partial(load_data, path), 3) / 1000
    print(f"\nReading a CSV file of 1,000 columns and 640 rows: {seconds:.1f} s")


if __name__ == "__main__":
    main()
