"""A step on one rank and on two, of one thread each, beside PyTorch's DistributedDataParallel.

    python -m tests.bench.ranks [SPEC]

The spec must be a classifier of one input, with Adam. All traffic stays on the loopback interface.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.cli.test_mpi import launcher
from tests.training.support import COMMAND, TESTDATA, process

ROUNDS = 3
STEPS = 150


def dslc_seconds(spec, ranks, folder):
    options = ("--threads", 1, "--json", "--set", f"training.steps={STEPS}", "--out", folder)
    return process(*launcher(ranks), *COMMAND, "--run", spec, *options).json()["seconds"]["train"]


def torch_seconds(spec, ranks, folder):
    """Gloo's ranks find each other through a file, and not through a server."""
    worker = (sys.executable, "-m", __spec__.name, spec, folder / "store", ranks)
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    return float(process(*launcher(ranks), *worker, env=environment).succeeded().out)


def torch_worker(path, store, ranks):
    import torch
    from torch import distributed

    from tests.oracle.model import TorchModel

    spec, rank = json.loads(Path(path).read_text()), int(os.environ["PMI_RANK"])
    model = TorchModel(spec)
    if ranks > 1:
        distributed.init_process_group("gloo", f"file://{store}", world_size=ranks, rank=rank)
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    x = torch.rand(spec["model"]["batch"] // ranks, *spec["inputs"][0]["shape"][1:])
    labels = torch.randint(2, (len(x),))

    def steps(count):
        began = time.perf_counter()
        for _ in range(count):
            optimizer.zero_grad()
            (logits,) = model(x).values()
            torch.nn.functional.cross_entropy(logits, labels).backward()
            optimizer.step()
        return time.perf_counter() - began

    steps(10)
    seconds = steps(STEPS)
    if rank == 0:
        print(seconds)
    if ranks > 1:
        distributed.destroy_process_group()


def main(spec=TESTDATA / "bench/cnn.json"):
    tools = {"dslc": dslc_seconds, "PyTorch": torch_seconds}
    times = {(tool, ranks): [] for tool in tools for ranks in (1, 2)}
    for _ in range(ROUNDS):
        for (tool, ranks), seconds in times.items():
            with tempfile.TemporaryDirectory() as folder:
                seconds.append(tools[tool](spec, ranks, Path(folder)))
    for tool in tools:
        one, two = (statistics.median(times[tool, ranks]) / STEPS * 1e3 for ranks in (1, 2))
        print(f"{tool:8} 1 rank {one:6.2f} ms   2 ranks {two:6.2f} ms   {one / two:.2f}×")


if __name__ == "__main__":
    if len(sys.argv) == 4:
        torch_worker(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    else:
        main(*sys.argv[1:])
