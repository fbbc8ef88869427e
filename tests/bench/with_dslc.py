"""Our side of a benchmark. It runs the trainer itself, with all that it does between steps."""

import copy
import math

import numpy as np

from dslc.backends import get_backend
from dslc.driver.job import Job
from dslc.driver.opening import open_source
from dslc.ir.composites import expand_composites
from dslc.ir.primitives.contract import Contract, Convolve
from dslc.ir.primitives.scan import Scan
from dslc.ir.repeats import unroll
from dslc.passes.common_subexpressions import eliminate_common_subexpressions
from dslc_runtime.console import Console
from tests.bench.problem import MOST_BATCHES, Problem

ENDLESS = 2**31 - 1  # the most steps that a spec may have


def problem_of(spec):
    job = Job(open_source(copy.deepcopy(spec), []))
    train, rows = job.dataset.splits["train"], job.sizes[0]
    count = min(len(train) // rows, MOST_BATCHES)
    batches = [train.batch(n * rows, (n + 1) * rows) for n in range(count)]
    step = expand_composites(job.graph(job.step_program(), fixed=True))
    return Problem(
        spec=spec,
        sizes=job.dataset.preprocessing.sizes,
        weights={name: np.array(x) for name, x in job.inference.read_weights().items()},
        batches={name: np.stack([batch[name] for batch in batches]) for name in train.entries},
        flops=product_flops(eliminate_common_subexpressions(unroll(step))),
    )


def product_flops(graph):
    """Of the matrix products and convolutions. A multiply-add counts as two."""
    flops = 0
    for node in graph.nodes:
        match node.op:
            case Contract(left=left, result=result):
                sizes = zip(left, node.operands[0].shape, strict=True)
                flops += 2 * node.size * math.prod(n for letter, n in sizes if letter not in result)
            case Convolve() as convolution:
                flops += 2 * convolution.multiplications(node)
            case Scan(body=body, length=length):
                flops += length * product_flops(body)
    return flops


def forms(problem, threads, device):
    return {"trainer": lambda: trainer_steps(problem, threads, device)}


def endless_trainer(spec, backend):
    spec = copy.deepcopy(spec)
    if isinstance(spec["optimizer"], list):
        spec["optimizer"] = spec["optimizer"][0]
        del spec["optimizer"]["steps"]
    spec["training"].pop("early_stopping", None)
    job = Job(open_source(spec, [f"training.steps={ENDLESS}"]))
    trainer = job.start(backend, Console(silent=True)).trainer
    trainer.engine.prepare(*trainer.programs())
    return trainer


def trainer_steps(problem, threads, device):
    trainer = endless_trainer(problem.spec, get_backend(device, threads))

    def take(steps):
        trainer.run(steps)
        return steps, trainer.progress.final_loss

    return take
