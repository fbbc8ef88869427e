"""Time a training step on `--backend c` beside the same step on Numba's kernels.

    python -m tests.bench.c_backend [SPEC ...] [--variant odd] [--threads N] [--kernels]

`CC` names the compiler. The two take turns, and each one's figure is its fastest turn. One thread
is timed by its CPU time, so other work on the machine matters less. `--kernels` also lists the
kernels that lose the most time in C.
"""

import argparse
import math
import time
from unittest import mock

from dslc.backends import get_backend
from dslc_runtime.c import compiler
from tests.bench import machine
from tests.bench.specs import NAMES, VARIANTS, read_spec
from tests.bench.with_dslc import endless_trainer

BACKENDS = ("cpu", "c")
LISTED_KERNELS = 8


def seconds_per_step(trainer, steps, clock):
    began = clock()
    trainer.run(steps)
    return (clock() - began) / steps


def fastest_steps(trainers, options):
    clock = time.process_time if options.threads == 1 else time.perf_counter
    paces = [seconds_per_step(trainer, 1, clock) for trainer in trainers]
    for _ in range(options.rounds):
        steps = math.ceil(options.seconds / min(paces))
        turns = [seconds_per_step(trainer, steps, clock) for trainer in trainers]
        paces = list(map(min, paces, turns))
    return paces


def fastest_kernels(trainer, rounds):
    with mock.patch("dslc_runtime.cpu.engine.PROFILE_SECONDS", 0):
        profiles = [trainer.engine.profile(trainer.programs()[0]) for _ in range(rounds)]
    return [min(each, key=lambda timed: timed.seconds) for each in zip(*profiles, strict=True)]


def print_kernels(trainers, rounds):
    pairs = zip(*(fastest_kernels(trainer, rounds) for trainer in trainers), strict=True)
    for numba, c in sorted(pairs, key=lambda x: x[0].seconds - x[1].seconds)[:LISTED_KERNELS]:
        times = [machine.duration(each.seconds) for each in (numba, c)]
        machine.print_row(f"- {c.kernel}", *times, f"{c.seconds / numba.seconds:.2f}×")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("specs", nargs="*", default=NAMES, help=f"{', '.join(NAMES)}, or a file")
    parser.add_argument("--variant", choices=VARIANTS, default="standard")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--seconds", type=float, default=0.05, help="of each turn")
    parser.add_argument("--kernels", action="store_true")
    options = parser.parse_args()

    print(machine.caption(machine.describe(options.threads, ["dslc"])))
    print(compiler.version(compiler.command()).splitlines()[0], end="\n\n")
    machine.print_header("Spec", "Numba", "C", "C / Numba")
    for name in options.specs:
        spec = read_spec(name, options.variant)
        trainers = [endless_trainer(spec, get_backend(x, options.threads)) for x in BACKENDS]
        numba, c = fastest_steps(trainers, options)
        machine.print_row(name, machine.duration(numba), machine.duration(c), f"{c / numba:.2f}×")
        if options.kernels:
            print_kernels(trainers, options.rounds)


if __name__ == "__main__":
    main()
