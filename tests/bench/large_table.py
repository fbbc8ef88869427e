"""Time and peak memory of a run of one step on a large CSV file, its evaluation included.

    python -m tests.bench.large_table [ROWS ...]

Each size runs in a process of its own, and twice, so that the second run compiles nothing.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COLUMNS = 30

# A child's peak memory starts at its parent's, so the table is written in another process.
WRITE_TABLE = f"""
import sys, duckdb
numbers = ", ".join(f"round(random() * 200 - 100, 4) AS x{{n}}" for n in range({COLUMNS - 1}))
rows = f"SELECT {{numbers}} FROM range({{int(sys.argv[2])}})"
duckdb.execute("SET enable_progress_bar = false; SET threads = 1; SELECT setseed(0)").fetchall()
duckdb.sql(f"SELECT *, if(x0 > x1, 'yes', 'no') AS label FROM ({{rows}})").write_csv(sys.argv[1])
"""

SPEC = {
    "schema_version": 1,
    "model": {"name": "large", "batch": 256},
    "inputs": [{"name": "x", "shape": ["batch", "features"]}],
    "layers": [
        {"kind": "linear", "out_features": 16, "activation": "relu"},
        {"kind": "linear", "out_features": "classes"},
    ],
    "loss": {"kind": "cross_entropy"},
    "optimizer": {"kind": "adam", "learning_rate": 0.001},
    "training": {"steps": 1, "log_every": 0},
    "data": {"train": "table.csv", "test": 0.1, "columns": {"target": "label"}},
}


def measure(rows):
    """The data's seconds, the whole command's on the clock and on cores, and its peak megabytes."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run(
            [sys.executable, "-c", WRITE_TABLE, folder / "table.csv", str(rows)], check=True
        )
        (folder / "spec.json").write_text(json.dumps(SPEC))
        command = [Path(sys.executable).with_name("dslc"), "--run", "spec.json", "--json"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        start = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as run:
            result = json.load(run.stdout)
            usage = os.wait4(run.pid, 0)[2]
        whole, busy = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        return result["seconds"]["data"], whole, busy, usage.ru_maxrss * 1024 / 1e6


def main():
    print("| Rows | Reading, s | Whole run, s | Processor time, s | Peak, MB | As float32, MB |")
    print("|---|---|---|---|---|---|")
    for rows in [int(each) for each in sys.argv[1:]] or [100_000, 300_000, 1_000_000]:
        *seconds, peak = measure(rows)
        cells = [f"{rows:,}", *(f"{each:.1f}" for each in seconds), f"{peak:.0f}"]
        print(f"| {' | '.join(cells)} | {rows * COLUMNS * 4 / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    main()
