"""Time from the command to the first step, peak memory, and two runs at once.

    python -m tests.bench.startup [SPEC ...] [--parts cold warm together] [--json FILE]
    python -m tests.bench.startup --full-size --parts cold warm --no-compile --rounds 1

The first step has been taken when its line of the log arrives. Peak memory is that of a short run
to its end, in its largest process. Most of the time goes to torch.compile; `--no-compile` leaves it
out.
"""

import argparse
import json
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from tests.bench import machine, specs
from tests.bench.commands import dslc_command, timed, torch_command
from tests.bench.machine import duration, print_header, print_row
from tests.bench.specs import FULL_SIZE, NAMES, TESTDATA

SHORT_RUN = 3  # steps
VERSION_0 = "tiny_mlp"  # which has no twin in PyTorch
TRIVIAL_KERNEL = "import numba; print(numba.njit(lambda x: x + 1)(1))"


def path_of(name):
    return TESTDATA / f"{name}.json" if name == VERSION_0 else specs.path_of(name)


def short_run(name, threads):
    settings = (f"training.steps={SHORT_RUN}", "training.log_every=1")
    return dslc_command(path_of(name), threads, *settings)


def short_run_in_torch(name, threads, *options):
    return torch_command(path_of(name), threads, "--steps", SHORT_RUN, *options)


def with_empty_cache(command, threads):
    with tempfile.TemporaryDirectory() as cache:
        variables = dict.fromkeys(("DSLC_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), cache)
        return timed(command, threads, **variables)


def cold(options):
    threads = options.threads
    numba = statistics.median(
        timed([sys.executable, "-c", TRIVIAL_KERNEL], threads).first_line
        for _ in range(options.rounds)
    )
    print(f"To the first step with an empty cache. Numba and a trivial kernel: {duration(numba)}\n")
    print_header("Spec", "dslc", "More than Numba", "dslc, MB", "torch.compile")
    figures = {"numba": numba}
    for name in options.specs:
        ours, theirs = with_empty_cache(short_run(name, threads), threads), None
        if name != VERSION_0 and not options.no_compile:
            command = short_run_in_torch(name, threads, "--compile")
            theirs = with_empty_cache(command, threads).first_line
        figures[name] = {"dslc": ours.first_line, "megabytes": ours.megabytes, "compile": theirs}
        print_row(
            name,
            duration(ours.first_line),
            f"{ours.first_line - numba:.1f} s",
            f"{ours.megabytes:.0f}",
            duration(theirs) if theirs else "–",
        )
    return figures


def warm(options):
    threads = options.threads
    print("To the first step with a warm cache, and peak memory\n")
    print_header("Spec", "dslc", "PyTorch", "Ratio", "dslc, MB", "PyTorch, MB", "Ratio")
    figures = {}
    for name in (each for each in options.specs if each != VERSION_0):
        commands = {"dslc": short_run(name, threads), "eager": short_run_in_torch(name, threads)}
        timed(commands["dslc"], threads)
        rounds = [
            {who: timed(command, threads) for who, command in commands.items()}
            for _ in range(options.rounds)
        ]
        figures[name] = {
            who: {
                **machine.summary([each[who].first_line for each in rounds]),
                "megabytes": max(each[who].megabytes for each in rounds),
            }
            for who in commands
        }
        ours, theirs = figures[name].values()
        print_row(
            name,
            machine.with_spread(ours),
            machine.with_spread(theirs),
            f"{ours['median'] / theirs['median']:.2f}",
            f"{ours['megabytes']:.0f}",
            f"{theirs['megabytes']:.0f}",
            f"{ours['megabytes'] / theirs['megabytes']:.2f}",
        )
    return figures


def at_once(count, name, threads):
    """The longest of some whole runs, and the longest that one of them spent on steps."""
    command = [*dslc_command(path_of(name), threads), "--json"]
    with ThreadPoolExecutor(count) as pool:
        runs = list(pool.map(timed, [command] * count, [threads] * count))
    steps = max(json.loads(run.output)["seconds"]["train"] for run in runs)
    return {"whole": max(run.seconds for run in runs), "steps": steps}


def together(options):
    print("Two whole runs at once, each on all the threads\n")
    print_header("Spec", "One", "Two", "Ratio", "Ratio of the steps alone")
    figures = {}
    for name in (each for each in options.specs if each != VERSION_0):
        timed(short_run(name, options.threads), options.threads)
        one, two = (at_once(count, name, options.threads) for count in (1, 2))
        figures[name] = {"one": one, "two": two}
        ratios = (f"{two[key] / one[key]:.2f}" for key in ("whole", "steps"))
        print_row(name, duration(one["whole"]), duration(two["whole"]), *ratios)
    return figures


PARTS = {"cold": cold, "warm": warm, "together": together}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    names = [VERSION_0, *NAMES]
    parser.add_argument("specs", nargs="*", help=f"{', '.join(names + FULL_SIZE)}, or a file")
    parser.add_argument("--full-size", action="store_true", help="in place of the small specs")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--no-compile", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    machine.add_common_options(parser)
    options = parser.parse_args()
    options.specs = options.specs or (FULL_SIZE if options.full_size else names)

    machine.keep_to_cores(options.threads)
    figures = machine.describe(options.threads, ["dslc", "eager"])
    print(machine.caption(figures))
    for part in options.parts:
        print()
        figures[part] = PARTS[part](options)
    if options.json:
        options.json.write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    main()
