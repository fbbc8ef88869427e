"""How long a refusal takes in 2 GB of memory, and how compile time grows with the layers.

python -m tests.bench.limits
"""

import gc
import statistics
import tempfile
import time
from pathlib import Path

from dslc import pipeline
from dslc.driver.job import Job
from dslc.driver.opening import open_source
from tests.spec import excesses
from tests.spec.helpers import linear, trained

UNITS = {
    "linear": [linear(8, activation="tanh")],
    "residual": [
        {"kind": "layer_norm"},
        linear(8, name="fc", activation="gelu"),
        {"kind": "add", "inputs": ["h", "fc"]},
    ],
    "lstm": [{"kind": "lstm", "hidden_size": 8}],
    "transformer": [{"kind": "transformer_encoder", "num_heads": 2, "dim_feedforward": 16}],
}


def refusal_seconds(name):
    with tempfile.TemporaryDirectory() as folder:
        return statistics.median(excesses.refuse(name, Path(folder)) for _ in range(3))


def source_seconds(unit, copies):
    """From the spec to the source of its step. Equal layers share their machine code."""
    data = {"rows": 3, "train": dict.fromkeys(["x", "target"], excesses.UNIFORM)}
    blocks = {"unit": excesses.block(*UNITS[unit])}
    spec = trained(
        excesses.use("unit", repeat=copies), shape=["batch", 5, 8], blocks=blocks, data=data
    )
    began = time.process_time()
    job = Job(open_source(spec))
    pipeline.generate(job.build, [job.step_program()])
    return time.process_time() - began


def main():
    gc.set_threshold(200_000)  # as the command does
    for name in excesses.EXCESSES:
        print(f"{name:20} refused in {refusal_seconds(name):.2f} s", flush=True)
    for unit in UNITS:
        source_seconds(unit, 1)
        few, many = source_seconds(unit, 100), source_seconds(unit, 1000)
        print(f"{unit:20} 100 in {few:.1f} s, 1,000 in {many:.1f} s: {many / few:.1f}×", flush=True)


if __name__ == "__main__":
    main()
