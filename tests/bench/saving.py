"""What checkpoints cost in memory and in time, and what dropped models leave behind.

python -m tests.bench.saving
"""

import json
import sys
import tempfile
from pathlib import Path

from tests.bench.commands import dslc_command, timed

NORMAL = {"kind": "normal_seeded"}
OPTIONS = {
    "`adam`": [],
    "`adam`, with early stopping": ["training.early_stopping.patience=9"],
    "`lbfgs`": ["optimizer.kind=lbfgs", "optimizer.history_size=2"],
}
FOLDS = """
import json, sys
import numpy as np
import dslc

everything = np.random.default_rng(0).random((300_000, 200), "float32")
for fold in range(int(sys.argv[2])):
    x = everything[np.arange(len(everything)) % 10 != fold]
    dslc.load(json.loads(sys.argv[1]), threads=1).fit({"x": x, "target": x[:, 0].copy()})
    del x
"""


def spec(features, *widths):
    return {
        "schema_version": 1,
        "model": {"name": "saving", "batch": 32},
        "inputs": [{"name": "x", "shape": ["batch", features]}],
        "layers": [{"kind": "linear", "out_features": width} for width in (*widths, 1)],
        "loss": {"kind": "mse"},
        "optimizer": {"kind": "adam"},
        "training": {"steps": 4},
    }


def saved(folder, features, *widths):
    data = {"rows": 64, "train": {"x": NORMAL, "target": NORMAL}, "validation": 0.5}
    path = Path(folder, "spec.json")
    path.write_text(json.dumps(spec(features, *widths) | {"data": data}))
    return path


def warm(command):
    """The second time, which compiles nothing."""
    timed(command, 1)
    return timed(command, 1)


def memory():
    print("| 32 million weights | Checkpoint, MB | Peak of the run, MB | Peak of resuming it, MB |")
    print("|---|---|---|---|")
    for name, settings in OPTIONS.items():
        with tempfile.TemporaryDirectory() as folder:
            command, run = dslc_command(saved(folder, 4000, 8000), 1, *settings), Path(folder, "r")
            timed(command, 1)
            first = timed([*command, "--out", run], 1)
            again = timed([*command, "--out", run, "--resume", "--set", "training.steps=6"], 1)
            size = (run / "checkpoint.safetensors").stat().st_size / 1e6
        print(f"| {name} | {size:,.0f} | {first.megabytes:,.0f} | {again.megabytes:,.0f} |")


def history():
    """In processor time, since the wait for the disk varies far more than the work."""
    print("| Steps, each logged | A checkpoint every 100, s | Only at the end, s |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = saved(folder, 3)
        for steps in (5_000, 20_000, 80_000):
            settings = [f"training.steps={steps}", "training.log_every=1", "data.validation=null"]
            often, once = (
                warm(dslc_command(path, 1, *settings, f"training.checkpoint_every={every}"))
                for every in (100, steps)
            )
            print(f"| {steps:,} | {often.busy:.1f} | {once.busy:.1f} |", flush=True)


def folds():
    print("| Models fitted in turn, each to 216 MB | Peak, MB |\n|---|---|")
    for count in (1, 10):
        command = [sys.executable, "-c", FOLDS, json.dumps(spec(200)), count]
        print(f"| {count} | {warm(command).megabytes:,.0f} |", flush=True)


if __name__ == "__main__":
    for table in (memory, history, folds):
        table()
        print()
