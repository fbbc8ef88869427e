"""Fashion-MNIST from the command to the score, with a warm cache, beside a PyTorch script.

    python -m tests.bench.end_to_end [fashion_mlp] [fashion_cnn] [--root FOLDER] [--json FILE]

Both read the same files, train for as many epochs, and score the training and the test rows.
"""

import argparse
import json
from pathlib import Path

from tests.bench import machine
from tests.bench.commands import dslc_command, timed, torch_command
from tests.bench.specs import TESTDATA

NAMES = ["fashion_mlp", "fashion_cnn"]
DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")


def scored(command, threads):
    run = timed(command, threads)
    result = json.loads(run.output[run.output.index("{") :])
    accuracy = result["metrics"]["test"]["accuracy"]
    return {"seconds": run.seconds, "accuracy": accuracy, "megabytes": run.megabytes}


def measure(name, options):
    path, threads, root = TESTDATA / f"{name}.json", options.threads, options.root.absolute()
    ours = [*dslc_command(path, threads, f"data.root={root}"), "--json"]
    theirs = torch_command(path, threads, "--root", root)
    timed([*ours, "--set", "training.steps=1"], threads)  # warms the caches of kernels and files
    if options.steps:
        ours += ["--set", f"training.steps={options.steps}"]
        theirs += ["--steps", options.steps]
    return {"dslc": scored(ours, threads), "eager": scored(theirs, threads)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("specs", nargs="*", default=NAMES, help=", ".join(NAMES))
    parser.add_argument("--root", type=Path, default=DEBIAN_FOLDER, help="of the IDX files")
    parser.add_argument("--steps", type=int, help="in place of the spec's epochs")
    machine.add_common_options(parser)
    options = parser.parse_args()

    machine.keep_to_cores(options.threads)
    figures = machine.describe(options.threads, ["dslc", "eager"])
    print(machine.caption(figures), end="\n\n")
    machine.print_header("Spec", "dslc", "PyTorch", "Ratio", "Test accuracy", "PyTorch's")
    for name in options.specs:
        figures[name] = measure(name, options)
        ours, theirs = figures[name].values()
        machine.print_row(
            name,
            *(machine.duration(each["seconds"]) for each in (ours, theirs)),
            f"{ours['seconds'] / theirs['seconds']:.2f}",
            *(f"{each['accuracy']:.3f}" for each in (ours, theirs)),
        )
    if options.json:
        options.json.write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    main()
