"""What a PyTorch user would write in place of `dslc --run`, for generated data and IDX files.

    python -m tests.bench.torch_script SPEC [--steps N] [--compile] [--root FOLDER]

It keeps all the data in tensors and uses no DataLoader, which is the fastest way at these sizes.
"""

import argparse
import gzip
import itertools
import json
import math
from pathlib import Path

import numpy as np
import torch

from tests.bench import with_torch
from tests.bench.problem import Problem

ROWS_SCORED_AT_ONCE = 256


def read_idx(path):
    content = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(content, ">i4", content[3], 4)
    return torch.tensor(np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape))


def read_split(spec, split, root, output_shape):
    shapes = {each["name"]: each["shape"][1:] for each in spec["inputs"]}
    integers = {each["name"] for each in spec["inputs"] if each.get("dtype") == "int64"}
    classes = spec["loss"]["kind"] == "cross_entropy"
    shapes["target"] = output_shape[1:-1] if classes else output_shape[1:]
    integers |= {"target"} if classes else set()
    entries = {}
    for name, source in spec["data"][split].items():
        if isinstance(source, str):
            values = read_idx(root / source).reshape(-1, *shapes[name])
        else:
            values = torch.empty(spec["data"]["rows"], *shapes[name]).uniform_(*source["range"])
        entries[name] = values.long() if name in integers else values.float()
    return entries


def standardise(spec, splits):
    for name in (each["name"] for each in spec["inputs"] if "normalize" in each):
        deviation, mean = torch.std_mean(splits["train"][name])
        for split in splits.values():
            split[name].sub_(mean).div_(deviation)


def shuffled_batches(split, size):
    while True:
        for rows in torch.randperm(len(next(iter(split.values())))).split(size):
            yield {name: values.index_select(0, rows) for name, values in split.items()}


@torch.inference_mode()
def accuracy(model, split, input_name):
    logits = [model(x)[model.output_names[0]] for x in split[input_name].split(ROWS_SCORED_AT_ONCE)]
    return (torch.cat(logits).argmax(1) == split["target"]).float().mean().item()


def make_step(objective, problem, example, steps, compiles):
    if compiles and objective.model.takes_derivatives:  # a compiled module has no second derivative
        return with_torch.whole_step(objective, problem.optimizer, example)
    return with_torch.module_step(
        objective,
        problem.optimizer,
        example,
        wrap=with_torch.compiled if compiles else None,
        cosine_steps=steps if "schedule" in problem.spec["optimizer"] else None,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("spec", type=Path)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--root", type=Path)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()

    spec = json.loads(options.spec.read_text())
    with_torch.configure(options.threads)
    torch.manual_seed(spec["training"]["seed"])
    names = [name for name in ("train", "test") if name in spec["data"]]
    problem = Problem(spec)
    objective = with_torch.Objective(problem, "cpu")
    shape = objective.model.output_shape
    splits = {name: read_split(spec, name, options.root, shape) for name in names}
    standardise(spec, splits)

    size, first = spec["model"]["batch"], problem.input_names[0]
    epoch = math.ceil(len(splits["train"][first]) / size)
    steps = options.steps or spec["training"].get("steps") or spec["training"]["epochs"] * epoch
    batches = shuffled_batches(splits["train"], size)
    example = next(batches)
    step = make_step(objective, problem, example, steps, options.compile)
    print(f"step 0 loss {step(example).item():g}", flush=True)
    for batch in itertools.islice(batches, steps - 1):
        step(batch)

    if "accuracy" in spec["training"].get("metrics", ()):
        model = objective.model.eval()
        scores = {
            name: {"accuracy": accuracy(model, split, first)} for name, split in splits.items()
        }
        print(json.dumps({"metrics": scores}))


if __name__ == "__main__":
    main()
