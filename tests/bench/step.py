"""Time a training step beside PyTorch, torch.compile and JAX.

    python -m tests.bench.step [SPEC ...] [--variant odd] [--peers eager jax] [--json FILE]
    python -m tests.bench.step --full-size [--bfloat16] [--rounds 3]

Every contender starts from the same weights, on the same cores, in full float32 or else with
`--bfloat16` in mixed precision. Each has its own process, which is suspended while another is
timed, and they take turns for several rounds. A peer's figure is that of its fastest form. The
peers' batches are cut beforehand, whereas ours are shuffled and gathered as in any run. GFLOP/s
counts the matrix products of our step's graph, and none that is computed twice.
"""

import argparse
import json
import signal
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.bench import machine
from tests.bench.machine import LABELS
from tests.bench.specs import FULL_SIZE, NAMES, VARIANTS, read_spec
from tests.bench.with_dslc import problem_of

PEERS = ["eager", "compile", "jax"]
HOPELESS = 2  # a form that warms up this much slower than its contender's best is not timed


class Process:
    """A `tests.bench.worker`, which runs only between a question and its answer."""

    def __init__(self, popen):
        self.popen = popen

    def ask(self, *request):
        self.popen.send_signal(signal.SIGCONT)
        print(json.dumps(request), file=self.popen.stdin, flush=True)
        return self

    def answer(self):
        line = self.popen.stdout.readline()
        if not line:
            raise SystemExit(f"{' '.join(self.popen.args[2:4])} has failed")
        self.popen.send_signal(signal.SIGSTOP)
        return json.loads(line)


@contextmanager
def started(contender, options):
    command = [sys.executable, "-m", "tests.bench.worker", contender]
    with subprocess.Popen(
        [*command, str(options.threads), options.device],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=machine.environment(options.threads),
    ) as popen:
        try:
            yield Process(popen)
        finally:
            popen.kill()


def promising_forms(processes, path):
    """Prepare all contenders at once, and warm them up in turn. Gives `(contender, form)`."""
    for process in processes.values():
        process.ask("prepare", str(path))
    failures = {name: process.answer() for name, process in processes.items()}
    for name, process in processes.items():
        paces = {}
        for form, failure in failures[name].items():
            if failure and name == "dslc":
                raise SystemExit(failure)
            if failure:
                print(f"{path.stem}: {LABELS[name]} ({form}): {failure}", file=sys.stderr)
            else:
                paces[form] = process.ask("warm_up", form).answer()
        yield from ((name, form) for form in paces if paces[form] < HOPELESS * min(paces.values()))


def measure(spec, processes, folder, options):
    problem, path = problem_of(spec), folder / f"{spec['model']['name']}.pickle"
    problem.save(path)
    samples = {entrant: [] for entrant in promising_forms(processes, path)}
    for _ in range(options.rounds):
        for (name, form), times in samples.items():
            times.append(processes[name].ask("time", form, options.seconds).answer())

    timings = {}
    for (name, form), times in samples.items():
        timing = {"form": form, **machine.summary(times)}
        timings[name] = min(timings.get(name, timing), timing, key=lambda each: each["median"])
    peers = [timing["median"] for name, timing in timings.items() if name != "dslc"]
    return {
        "name": spec["model"]["name"],
        "flops": problem.flops,
        "timings": timings,
        "speedup": min(peers) / timings["dslc"]["median"] if peers else None,
    }


def cells(result, contenders, product_rate):
    timings, rate = result["timings"], result["flops"] / result["timings"]["dslc"]["median"]
    return [
        result["name"],
        *(machine.with_spread(timings[name]) if name in timings else "–" for name in contenders),
        f"{result['speedup']:.2f}×" if result["speedup"] else "–",
        f"{rate / 1e9:.1f}",
        f"{rate / product_rate:.0%}" if product_rate else "–",
    ]


def benchmark(variant, processes, folder, options):
    on_cpu = options.device == "cpu"
    product_rate = processes["dslc"].ask("product_rate").answer() if on_cpu else None
    described = machine.describe(options.threads, processes, options.device)
    print(f"\n{variant} sizes on {options.device}; {machine.caption(described)}")
    if product_rate:
        print(f"NumPy's large matrix product, the peak: {product_rate / 1e9:.0f} GFLOP/s")
    print()
    labels = [LABELS[name] for name in processes]
    machine.print_header("Spec", *labels, "Against the best peer", "GFLOP/s", "Of the peak")
    results = []
    for name in options.specs:
        spec = read_spec(name, variant)
        spec["model"] |= {"mixed_precision": "bfloat16"} if options.bfloat16 else {}
        results.append(measure(spec, processes, folder, options))
        machine.print_row(*cells(results[-1], processes, product_rate))
    if speedups := [each["speedup"] for each in results if each["speedup"]]:
        print(f"\nGeometric mean: {statistics.geometric_mean(speedups):.2f}×")
    return {**described, "device": options.device, "product_rate": product_rate, "specs": results}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("specs", nargs="*", help=f"{', '.join(NAMES + FULL_SIZE)}, or a file")
    parser.add_argument("--full-size", action="store_true", help="in place of the small specs")
    parser.add_argument("--bfloat16", action="store_true", help="against PyTorch's autocast")
    parser.add_argument("--variant", nargs="+", choices=VARIANTS, default=["standard"])
    parser.add_argument("--peers", nargs="*", choices=PEERS)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.1, help="of each turn")
    machine.add_common_options(parser)
    options = parser.parse_args()
    options.specs = options.specs or (FULL_SIZE if options.full_size else NAMES)
    if options.peers is None:  # the JAX side knows only the small specs, in float32
        is_small = set(options.specs).isdisjoint(FULL_SIZE) and not options.bfloat16
        options.peers = PEERS if is_small else ["eager", "compile"]

    machine.keep_to_cores(options.threads)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # or workers stay suspended
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        contenders = ["dslc", *options.peers]
        processes = {name: stack.enter_context(started(name, options)) for name in contenders}
        figures = {}
        for variant in options.variant:
            figures[variant] = benchmark(variant, processes, folder, options)
            if options.json:
                options.json.write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    main()
