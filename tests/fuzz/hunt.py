"""Hunt miscompiles: compare kernels with the interpreter on random specs.

    python -m tests.fuzz.hunt [--first 0] [--count 300] [--seeds N ...] [--passes-only]
    CC=clang CFLAGS='-Wall -Wextra -Werror' python -m tests.fuzz.hunt --backend c
    python -m tests.fuzz.hunt --show SEED

Each spec also takes steps, and predicts, at 1 row, a prime number and a number near a vector's
width, and at such lengths if its weights allow.

For half of the seeds, kernels guard every access and the arena starts as NaN. Seeds run in another
process, so a crash or a hang is reported too. The status is 1 if any seed fails. `--passes-only`
compiles nothing, so it is faster, and tells a pass's fault from a kernel's.
"""

import argparse
import faulthandler
import json
import sys
import time
import traceback
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from dslc.layers.registry import built_in_kinds
from tests.fuzz.comparing import C_KERNELS, KERNELS, PASSES, Inconclusive, compare, lines_of
from tests.fuzz.generator import LOSSES, OPTIMIZERS, sample

PATIENCE = 900  # seconds for one seed
TRIALS = ("a step on", "predicting", "of length")


def verdict_on(seed, backends):
    faulthandler.enable()
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    try:
        found = compare(sample(seed), backends)
    except Inconclusive as reason:
        return "inconclusive", str(reason)
    except Exception:
        return "ERROR", traceback.format_exc(limit=-3)
    finally:
        faulthandler.cancel_dump_traceback_later()
    lines = lines_of(found)
    return ("MISMATCH", "\n".join(lines)) if lines else ("ok", "; ".join(found))


def verdicts(seeds, backends):
    """One worker serves until it dies, as starting Numba takes longer than many a seed."""
    waiting = list(seeds)
    while waiting:
        with ProcessPoolExecutor(1) as pool:
            try:
                while waiting:
                    yield pool.submit(verdict_on, waiting[0], backends).result()
                    del waiting[0]
            except BrokenProcessPool:
                yield "CRASH", ""
                del waiting[0]


def hunt(seeds, backends):
    outcomes, covered, began = Counter(), Counter(), time.perf_counter()
    for seed, (verdict, details) in zip(seeds, verdicts(seeds, backends), strict=True):
        drawn = sample(seed)
        spec, mode = drawn.spec, "checked" if drawn.checked else "unchecked"
        kinds = [layer["kind"] for layer in spec["layers"]]
        ending = [*(f"{term['kind']} loss" for term in spec["loss"]), spec["optimizer"]["kind"]]
        outcomes[verdict] += 1
        if verdict == "ok":
            covered.update({*kinds, *ending})
            covered.update({trial: details.count(trial) for trial in TRIALS})
        seconds, dtype = time.perf_counter() - began, spec["model"]["dtype"]
        print(f"{seed} {verdict} ({seconds:.0f} s): {mode}, {dtype}, {', '.join(kinds + ending)}")
        print("".join(f"    {line}\n" for line in details.splitlines()), end="", flush=True)

    every = [*built_in_kinds(), *(f"{kind} loss" for kind in LOSSES), *OPTIMIZERS]
    print("\n" + ", ".join(f"{count} {verdict}" for verdict, count in outcomes.most_common()))
    print("Specs that matched, by kind:", ", ".join(f"{kind} {covered[kind]}" for kind in every))
    steps, predictions, lengths = (covered[trial] for trial in TRIALS)
    print(f"At other sizes: {steps} steps, {predictions} predictions ({lengths} with a length)")
    print("Not covered:", ", ".join(kind for kind in every if not covered[kind]) or "none")
    return outcomes.keys() <= {"ok", "inconclusive"}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seeds", type=int, nargs="+", help="in place of a range")
    parser.add_argument("--passes-only", action="store_true")
    parser.add_argument("--backend", choices=["cpu", "c"], default="cpu")
    parser.add_argument("--show", type=int, metavar="SEED", help="print its spec, with its data")
    options = parser.parse_args()
    if options.show is not None:
        shown = sample(options.show)
        train = {name: {"kind": "inline", "values": x.tolist()} for name, x in shown.data.items()}
        print(json.dumps({**shown.spec, "data": {"train": train}}))
        return
    seeds = options.seeds or range(options.first, options.first + options.count)
    kernels = C_KERNELS if options.backend == "c" else KERNELS
    sys.exit(0 if hunt(seeds, PASSES if options.passes_only else kernels) else 1)


if __name__ == "__main__":
    main()
