"""Time and peak memory of jobs whose rows are far larger expanded than stored.

    python -m tests.bench.expanding

Each command runs twice, so that the second run compiles nothing.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.bench.commands import timed

# A child's peak memory starts at its parent's, so the data is written in another process.
WRITE_DATA = """
import numpy as np
random = np.random.default_rng(0)
pixels = random.integers(0, 256, (320_000, 784), "uint8")
np.savez("bytes.npz", x=pixels, target=np.arange(320_000) % 10)
np.savez("classes.npz", x=random.random((12_800, 4), "float32"), target=np.arange(12_800) % 1000)
with open("cities.csv", "w") as file:
    file.write("city,target\\n" + "".join(f"c{row % 5000},{row % 7}.5\\n" for row in range(64_000)))
header = ",".join([*"abcdefghi", "target"])
np.savetxt("series.csv", random.normal(size=(100_000, 10)), "%.3f", ",", header=header, comments="")
"""

CITIES = {"column_types": {"city": "category"}}
JOBS = [  # title, file, a row's shape, outputs, more of `data`, the predictions' file
    ("320,000 rows of 784 bytes", "bytes.npz", [784], "classes", {}, "out.npy"),
    ("12,800 rows, 1,000 classes", "classes.npz", [4], "classes", {}, "out.csv"),
    ("64,000 rows, 5,000 categories", "cities.csv", ["n"], 1, CITIES, "out.csv"),
    (
        "100,000 windows of 480 x 10",
        "series.csv",
        [480, 10],
        1,
        {"window": {"length": 480}},
        "out.csv",
    ),
]


def spec(file, shape, outputs, data):
    return {
        "schema_version": 1,
        "model": {"name": "expanding", "batch": 32},
        "inputs": [{"name": "x", "shape": ["batch", *shape]}],
        "layers": [{"kind": "flatten"}, {"kind": "linear", "out_features": outputs}],
        "loss": {"kind": "cross_entropy" if outputs == "classes" else "mse"},
        "optimizer": {"kind": "adam"},
        "training": {"steps": 2},
        "data": {"train": file, **data},
    }


def measure(*arguments):
    found = timed([sys.executable, "-m", "dslc", *arguments, "--threads", 1], 1)
    return f"{found.seconds:.1f} s, {found.megabytes:.0f} MB"


def main():
    print("| Data | Two steps and the scores | Predicting on all of it | Into |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run([sys.executable, "-c", WRITE_DATA], cwd=folder, check=True)
        for title, file, shape, outputs, data, out in JOBS:
            (folder / "spec.json").write_text(json.dumps(spec(file, shape, outputs, data)))
            for turn in range(2):
                run = folder / f"{file}-{turn}"
                training = measure("--run", folder / "spec.json", "--out", run)
                predicting = measure("--predict", run, "--input", folder / file, "--out", out)
            print(f"| {title} | {training} | {predicting} | `{Path(out).suffix}` |", flush=True)


if __name__ == "__main__":
    main()
