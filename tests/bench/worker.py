"""One contender of `tests.bench.step`, in a process of its own. It answers lines of JSON.

A contender has one or more forms. A form is built into `take(steps)`, which trains for at least
that many steps, waits for them, and returns how many it took and the last one's loss.
"""

import importlib
import json
import math
import os
import sys
import time
from pathlib import Path

from tests.bench.problem import Problem

CONTENDERS = {
    "dslc": ("with_dslc", "forms"),
    "eager": ("with_torch", "eager_forms"),
    "compile": ("with_torch", "compiled_forms"),
    "jax": ("with_jax", "forms"),
}
WARM_UP_SECONDS = 0.03
PRODUCT_SIZE = 1536


def forms_of(contender, problem, threads, device="cpu"):
    module, function = CONTENDERS[contender]
    forms = getattr(importlib.import_module(f"tests.bench.{module}"), function)
    return forms(problem, threads, device)


def seconds_per_step(take, steps):
    began = time.perf_counter()
    taken, loss = take(steps)
    seconds = (time.perf_counter() - began) / taken
    if not math.isfinite(loss):
        raise FloatingPointError("the loss is not finite")
    return seconds


class Worker:
    def __init__(self, contender, threads, device):
        self.contender, self.threads, self.device = contender, threads, device
        self.forms, self.paces = {}, {}

    def prepare(self, path):
        """Build and compile each form. Returns, for each, None or why it cannot run."""
        self.forms, failures = {}, {}
        problem = Problem.load(Path(path))
        for name, build in forms_of(self.contender, problem, self.threads, self.device).items():
            try:
                take = build()
                seconds_per_step(take, 1)
                self.forms[name], failures[name] = take, None
            except Exception as error:
                failures[name] = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        return failures

    def warm_up(self, form):
        steps = 1
        while (pace := seconds_per_step(self.forms[form], steps)) * steps < WARM_UP_SECONDS:
            steps *= 4
        self.paces[form] = pace
        return pace

    def time(self, form, seconds):
        """Seconds per step, after a few steps that wake the threads and fill the caches."""
        steps = math.ceil(seconds / self.paces[form])
        self.forms[form](math.ceil(steps / 10))
        self.paces[form] = seconds_per_step(self.forms[form], steps)
        return self.paces[form]

    def product_rate(self):
        """FLOP/s of a large matrix product in NumPy, at best."""
        import numpy as np

        matrix = np.random.default_rng(0).random((PRODUCT_SIZE, PRODUCT_SIZE), np.float32)
        other, result = matrix.copy(), np.empty_like(matrix)

        def take(steps):
            return 1, np.matmul(matrix, other, out=result)[0, 0]

        return 2 * PRODUCT_SIZE**3 / min(seconds_per_step(take, 1) for _ in range(12))


def main():
    contender, threads, device = sys.argv[1:]
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries may print
    worker = Worker(contender, int(threads), device)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
