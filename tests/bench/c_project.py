"""Emitted C projects: predictions beside an ONNX-to-C generator's, steps beside Numba's, start-up.

    pip install emx-onnx-cgen
    python -m tests.bench.c_project [--parts predict train start] [--threads N]

Both generators get the same model, as PyTorch exports it, and the same compiler. The peer's code is
built twice, since -ffast-math lets the compiler vectorise its sums. Each time is the least of many.
"""

import argparse
import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

from dslc_runtime.c.compiler import FLAGS
from tests.bench import machine
from tests.bench.specs import NAMES, TESTDATA, read_spec

PEER_FLAGS = (["-O3"], ["-O3", "-ffast-math"])
ROUNDS = 5
CALLER = """
#include "model.c"
#include "weights.c"
void run(const float *x, float *y) {
    static char memory[NET_PREDICT_MEMORY(N_ROWS 1)];
    net_predict(&net_builtin_weights, x, y, N_ROWS memory, sizeof memory, NULL);
}
"""


def call(*arguments, **keywords):
    words = [str(each) for each in arguments]
    return subprocess.run(words, check=True, capture_output=True, text=True, **keywords).stdout


def dslc(*arguments):
    return call(sys.executable, "-m", "dslc", *arguments)


def least_seconds(action, patience=1.0):
    taken, deadline = [], time.perf_counter() + patience
    while len(taken) < ROUNDS or time.perf_counter() < deadline:
        began = time.perf_counter()
        action()
        taken.append(time.perf_counter() - began)
    return min(taken)


def network(spec):
    """The same layers in PyTorch."""
    layers = []
    for each in spec["layers"]:
        layers.append(
            {
                "conv2d": lambda x: nn.LazyConv2d(
                    x["out_channels"], x["kernel_size"], 1, x["padding"]
                ),
                "max_pool2d": lambda x: nn.MaxPool2d(x["kernel_size"]),
                "flatten": lambda x: nn.Flatten(),
                "linear": lambda x: nn.LazyLinear(x["out_features"]),
            }[each["kind"]](each)
        )
        layers += [nn.ReLU()] * ("activation" in each)
    return nn.Sequential(*layers)


def library(path, *arguments):
    compiler = os.environ.get("CC", "cc")
    call(compiler, "-march=native", "-fPIC", "-c", *arguments, "-o", f"{path}.o")
    call(compiler, "-shared", f"{path}.o", "-lm", "-o", path)  # -ffast-math here would set FTZ
    return ctypes.CDLL(str(path))


def pointer(array):
    return ctypes.c_void_p(array.ctypes.data)


def time_predictions(name, rows, folder):
    spec, model = read_spec(name), folder / "net.onnx"
    torch.manual_seed(0)
    x, net = torch.rand(rows, *spec["inputs"][0]["shape"][1:]), network(spec)
    expected = net(x).detach().numpy()
    torch.onnx.export(net, (x,), model, dynamo=False, input_names=["x"], output_names=["y"])
    x, y = x.numpy(), np.zeros_like(expected)

    def timed(function, *arguments):
        y[:] = 0
        seconds = least_seconds(lambda: function(*arguments))
        np.testing.assert_allclose(y, expected, atol=1e-4)
        return seconds

    gen = folder / "gen"
    dslc("--emit", model, "--backend", "c", "--out", gen)
    n_rows = f"{rows}, " * ("n_rows" in (gen / "model.h").read_text())  # unless the file fixes them
    (gen / "all.c").write_text(CALLER.replace("N_ROWS", n_rows))
    own = timed(library(folder / "own.so", *FLAGS, gen / "all.c").run, pointer(x), pointer(y))

    options = [
        "--model-name",
        "peer",
        "--large-weight-threshold",
        0,
        "--large-temp-threshold",
        1 << 18,
    ]
    call("emx-onnx-cgen", "compile", model, folder / "peer.c", *options)
    peers = [
        timed(library(folder / f"{n}.so", *flags, folder / "peer.c").peer, pointer(x), pointer(y))
        for n, flags in enumerate(PEER_FLAGS)
    ]
    cells = (f"{machine.duration(each)} ({each / own:.1f}×)" for each in peers)
    machine.print_row(name, str(rows), machine.duration(own), *cells)


def time_steps(name, threads, folder):
    """The difference between a long run and a short one leaves out starting and scoring."""
    spec = TESTDATA / "bench" / f"{name}.json"
    steps = read_spec(name)["training"]["steps"]
    dslc("--emit", spec, "--backend", "c", "--out", folder / "gen")
    call("make", "-C", folder / "gen", "train")

    def train(count):
        call(folder / "gen/train", "--threads", threads, "--steps", count, cwd=folder)

    own, numba = [], []
    for _ in range(3):
        short, long = (least_seconds(lambda n=n: train(n), 0) for n in (1, 1 + steps))
        own.append((long - short) / steps)
        options = ("--threads", threads, "--json", "--out", tempfile.mkdtemp(dir=folder))
        numba.append(json.loads(dslc("--run", spec, *options))["seconds"]["train"] / steps)
    times = map(machine.duration, (min(own), min(numba)))
    machine.print_row(name, *times, f"{min(own) / min(numba):.2f}")


def time_start(folder):
    dslc("--run", TESTDATA / "penguins.json", "--out", folder / "run")
    dslc("--emit", folder / "run", "--backend", "c", "--out", folder / "gen")
    call("make", "-C", folder / "gen", "predict")
    program = folder / "gen/predict"
    seconds = least_seconds(lambda: call(program, TESTDATA / "new_penguins.csv"))
    size = program.stat().st_size / 1000
    print(f"\nPenguins' predict: {size:.0f} kB, and {machine.duration(seconds)} from start to exit")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parts = ["predict", "train", "start"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--names", nargs="+", choices=NAMES, default=NAMES, help="to train")
    parser.add_argument("--threads", type=int, default=1, help="of training")
    arguments = parser.parse_args()
    print(machine.caption(machine.describe(arguments.threads, ["dslc"])), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:

        def folder():
            return Path(tempfile.mkdtemp(dir=scratch))

        if "predict" in arguments.parts:
            peers = (f"emx-onnx-cgen, {' '.join(flags)}" for flags in PEER_FLAGS)
            machine.print_header("Prediction", "Rows", "dslc", *peers)
            for name in ("mlp", "cnn"):
                for rows in (1, read_spec(name)["model"]["batch"]):
                    time_predictions(name, rows, folder())
        if "train" in arguments.parts:
            print()
            machine.print_header("A step", "`train` in C", "Numba", "Ratio")
            for name in arguments.names:
                time_steps(name, arguments.threads, folder())
        if "start" in arguments.parts:
            time_start(folder())


if __name__ == "__main__":
    main()
