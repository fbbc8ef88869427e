"""The cores that a benchmark runs on, and how its figures are written."""

import os
import platform
import re
import statistics
import subprocess
from importlib.metadata import version
from pathlib import Path

import platformdirs

from tests.bench.specs import ROOT

LABELS = {"dslc": "dslc", "eager": "PyTorch", "compile": "torch.compile", "jax": "JAX"}
PACKAGES = {"dslc": "dslc", "eager": "torch", "compile": "torch", "jax": "jax"}


def add_common_options(parser):
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the figures")


def keep_to_cores(threads):
    """For this process and those that it starts."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])


def environment(threads):
    """The peers keep their compiled code from one benchmark to the next, as dslc does."""
    caches = platformdirs.user_cache_path("dslc-bench")
    return {
        "TORCHINDUCTOR_CACHE_DIR": str(caches / "torch"),
        "JAX_COMPILATION_CACHE_DIR": str(caches / "jax"),
        **os.environ,
        "PYTHONPATH": str(ROOT),
        "PYTHONDONTWRITEBYTECODE": "",  # an installed package has its bytecode
        "OMP_NUM_THREADS": str(threads),
        "OPENBLAS_NUM_THREADS": str(threads),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }


def describe(threads, contenders, device="cpu"):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    if device == "cuda":
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        processor = f"{subprocess.check_output(query, text=True).splitlines()[0]} with {processor}"
    return {
        "processor": processor,
        "threads": threads,
        "versions": {PACKAGES[name]: version(PACKAGES[name]) for name in contenders},
    }


def caption(machine):
    versions = ", ".join(f"{name} {number}" for name, number in machine["versions"].items())
    return f"{machine['processor']}, threads: {machine['threads']}; {versions}"


def summary(samples):
    """The median, and as the spread, half the range between the quartiles as a share of it."""
    median = statistics.median(samples)
    low, _, high = statistics.quantiles(samples * 2, method="inclusive")  # doubled: one will do
    return {"median": median, "spread": (high - low) / 2 / median, "samples": samples}


def duration(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def with_spread(timing):
    return f"{duration(timing['median'])} ±{timing['spread']:.0%}"


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*cells):
    print_row(*cells)
    print("|---" * len(cells) + "|", flush=True)
