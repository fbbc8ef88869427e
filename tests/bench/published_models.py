"""Times MiniLM and ResNet-18 against ONNX Runtime, and SmolLM2 against `transformers`.

    python -m tests.bench.published_models [minilm resnet18 smollm2] [--threads N] [--profile]

The two sides take turns, and each figure is a median. Use idle cores.
"""

import argparse
import statistics
import tempfile
import time
from collections import Counter

import numpy as np

import dslc
from dslc.backends import get_backend
from dslc.driver.generation import Generator
from dslc.driver.opening import open_source
from dslc.onnx.export.checking import runtime_session
from dslc_runtime import data, predictor
from dslc_runtime.cluster import usable_cores
from tests.onnx import published

NEW_TOKENS = 32
PAUSE = 0.25  # seconds, for the other side's threads to stop spinning


def in_turns(runs, rounds, repeats):
    """The median seconds of each function."""
    times = [[] for _ in runs]
    for _ in range(rounds):
        for run, own in zip(runs, times, strict=True):
            time.sleep(PAUSE)
            for _ in range(repeats):
                began = time.perf_counter()
                run()
                own.append(time.perf_counter() - began)
    return [statistics.median(own) for own in times]


def print_hot_spots(kernel_times):
    seconds, flops, calls = Counter(), Counter(), Counter()
    for each in kernel_times:
        seconds[each.kernel] += each.seconds
        flops[each.kernel] += each.flops
        calls[each.kernel] += 1
    for kernel, total in seconds.most_common(16):
        rate = flops[kernel] / total / 1e9
        print(f"  {total * 1e3:8.2f} ms {calls[kernel]:3}× {rate:6.1f} GFLOP/s  {kernel}")


def against_onnx_runtime(label, path, inputs, options):
    session = runtime_session(path.read_bytes(), options.threads)
    model = dslc.load(path, threads=options.threads)
    error = np.abs(model.predict(inputs) - session.run(None, inputs)[0]).max()
    runs = [lambda: model.predict(inputs), lambda: session.run(None, inputs)]
    ours, theirs = in_turns(runs, options.rounds, repeats=5)
    print(
        f"{label}: dslc {ours * 1e3:.1f} ms, ONNX Runtime {theirs * 1e3:.1f} ms, "
        f"ratio {ours / theirs:.2f}, largest difference {error:.1e}"
    )
    if options.profile:
        source = open_source(path)
        given = data.read_inputs(source.preprocessing, inputs, source.inputs)
        bound = source.bind(given)
        engine = bound.engine(get_backend("cpu", options.threads))
        print_hot_spots(predictor.profile_prediction(engine, bound.plan, given))


def minilm(options):
    for rows, length in ((1, 128), (8, 128)):
        inputs = published.minilm_inputs(rows, length)
        against_onnx_runtime(f"MiniLM {rows}×{length}", published.minilm_file(), inputs, options)


def resnet18(options):
    with tempfile.TemporaryDirectory() as folder:
        path = published.resnet18_file(folder)
        for rows in (1, 8):
            against_onnx_runtime(f"ResNet-18 {rows}", path, published.resnet_inputs(rows), options)


def smollm2(options):
    import torch
    from tokenizers import Tokenizer
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(options.threads)
    folder = published.smollm2_folder()
    prompt = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(published.PROMPT).ids
    module = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    source = open_source(published.SMOLLM2_SPEC, weights=folder / "model.safetensors")
    generator = Generator(source, get_backend("cpu", options.threads), capacity=64)

    def ours():
        return list(generator.generate(prompt, NEW_TOKENS))

    def theirs():
        settings = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "eos_token_id": None}
        return module.generate(torch.tensor([prompt]), **settings)[0, len(prompt) :].tolist()

    same = ours() == theirs()
    rates = [NEW_TOKENS / seconds for seconds in in_turns([ours, theirs], options.rounds, 1)]
    print(
        f"SmolLM2, tokens a second with the prompt: dslc {rates[0]:.1f}, "
        f"transformers {rates[1]:.1f}, ratio {rates[0] / rates[1]:.2f}, same tokens: {same}"
    )
    if options.profile:
        print_hot_spots(generator.profile())


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (minilm, resnet18, smollm2)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(benchmarks))
    parser.add_argument("--threads", type=int, default=len(usable_cores()))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--profile", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.names:
        benchmarks[name](arguments)
