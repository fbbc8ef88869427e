"""A repeated block: the time to the first step, and a step in a loop against one unrolled.

    python -m tests.bench.repeats [--parts start step] [--threads N]

`start` runs the command on 4 and on 100 transformer blocks, with an empty cache and a warm one.
"""

import argparse
import json
import math
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

from tests.bench import machine
from tests.bench.commands import dslc_command, timed
from tests.bench.machine import duration, print_header, print_row

NOISE = {"kind": "normal_seeded"}
CONVOLUTION = {"kind": "conv2d", "out_channels": 16, "kernel_size": 3, "padding": 1}
BATCH_NORM = {"kind": "batch_norm", "activation": "relu"}


def linear(width, **keys):
    return {"kind": "linear", "out_features": width, **keys}


# The shape of a row, a first layer, and the block.
UNITS = {
    "transformer": (
        [32, 64],
        linear(64),
        [{"kind": "transformer_encoder", "num_heads": 4, "dim_feedforward": 256, "dropout": 0.1}],
    ),
    "linear, 32 wide": ([32], linear(32), [linear(32, activation="tanh")]),
    "linear, 256 wide": ([256], linear(256), [linear(256, activation="relu")]),
    "residual": (
        [128],
        linear(128),
        [
            {"kind": "layer_norm"},
            linear(128, name="fc", activation="gelu"),
            {"kind": "add", "inputs": ["h", "fc"]},
        ],
    ),
    "resnet": (
        [16, 14, 14],
        CONVOLUTION,
        [
            *(CONVOLUTION, BATCH_NORM, CONVOLUTION),
            {"name": "norm", "kind": "batch_norm"},
            {"kind": "add", "inputs": ["h", "norm"], "activation": "relu"},
        ],
    ),
    "lstm": ([16, 32], linear(32), [{"kind": "lstm", "hidden_size": 32}]),
}


def spec_of(unit, copies, steps):
    shape, first, layers = UNITS[unit]
    return {
        "schema_version": 1,
        "model": {"name": "deep", "batch": 32},
        "inputs": [{"name": "x", "shape": ["batch", *shape]}],
        "blocks": {"unit": {"inputs": ["h"], "layers": layers}},
        "layers": [first, {"name": "body", "kind": "block", "block": "unit", "repeat": copies}],
        "loss": {"kind": "mse"},
        "optimizer": {"kind": "adam", "learning_rate": 1e-4},
        "training": {"steps": steps, "log_every": steps},
        "data": {"rows": 64, "train": {"x": NOISE, "target": NOISE}},
    }


def start(options):
    print_header("Blocks", "Empty cache", "Warm cache", "Whole runs, on the processor")
    cold = []
    for copies in (4, 100):
        with tempfile.TemporaryDirectory() as folder:
            spec = spec_of("transformer", copies, steps=1)
            spec["model"]["batch"] = spec["data"]["rows"] = 4  # so that the step itself is short
            (path := Path(folder, "deep.json")).write_text(json.dumps(spec))
            command = dslc_command(path, options.threads)
            runs = [timed(command, options.threads, DSLC_CACHE_DIR=folder) for _ in range(2)]
        cold.append(runs[0].first_line)
        busy = " and ".join(duration(run.busy) for run in runs)
        print_row(str(copies), *(duration(run.first_line) for run in runs), busy)
    print(f"\nFrom an empty cache, 100 take {cold[1] / cold[0]:.2f} times as long as 4")


def step(options):
    from dslc import pipeline  # after `start`, whose commands would inherit its memory
    from dslc.driver.job import Job
    from dslc.driver.opening import open_source
    from dslc.layers import repeating
    from tests.bench.problem import Problem
    from tests.bench.with_dslc import trainer_steps

    clock = time.thread_time if options.threads == 1 else time.perf_counter

    def prepared(spec, fewest):
        with mock.patch.object(repeating, "FEWEST_IN_A_LOOP", fewest):
            job = Job(open_source(spec))
            arena = pipeline.compile_graph(job.graph(job.step_program())).arena_bytes
            return trainer_steps(Problem(spec, {}, {}, {}, 0), options.threads, "cpu"), arena

    def seconds(take, steps):
        began = clock()
        take(steps)
        return (clock() - began) / steps

    print_header(f"{options.copies} copies of", "Unrolled", "Loop", "Ratio", "Ratio of arenas")
    for unit in options.units:
        spec = spec_of(unit, options.copies, steps=10**9)
        (flat, flat_arena), (loop, arena) = (prepared(spec, n) for n in (math.inf, 1))
        steps = math.ceil(0.05 / min(seconds(flat, 3), seconds(loop, 3)))
        rounds = [(seconds(flat, steps), seconds(loop, steps)) for _ in range(options.rounds)]
        ratio = statistics.median(b / a for a, b in rounds)
        times = (duration(statistics.median(each)) for each in zip(*rounds, strict=True))
        print_row(unit, *times, f"{ratio:.3f}", f"{arena / flat_arena:.2f}")


PARTS = {"start": start, "step": step}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--units", nargs="+", choices=UNITS, default=list(UNITS))
    parser.add_argument("--copies", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    print(machine.caption(machine.describe(options.threads, ["dslc"])))
    for part in options.parts:
        print()
        PARTS[part](options)


if __name__ == "__main__":
    main()
