"""Times MiniLM, ResNet-18 and mobilenet against ONNX Runtime, and SmolLM2 against `transformers`.

    python -m tests.bench.published_models [NAME ...] [--threads N] [--profile]

The names are minilm, minilm_int8, resnet18, mobilenet, smollm2 and smollm2_int8. The last is
against llama.cpp's Q8_0, and gives perplexities too: see `llama_cpp.py` for what it needs.
The two sides take turns, and each figure is a median. Use idle cores.
"""

import argparse
import statistics
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import dslc
from dslc.backends import get_backend
from dslc.driver.generation import Generator
from dslc.driver.opening import open_source
from dslc.driver.quantizing import QuantizedSource
from dslc.onnx.export.checking import runtime_session
from dslc_runtime import data, predictor
from dslc_runtime.cluster import usable_cores
from tests.bench import llama_cpp
from tests.bench.specs import read_spec
from tests.onnx import published

NEW_TOKENS, DECODED_TOKENS = 32, 128
PASSAGES, PASSAGE = 16, 256  # of tokens, for perplexity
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
    for rows, length in ((1, 12), (8, 12), (1, 128), (8, 128)):
        inputs = published.minilm_inputs(rows, length)
        against_onnx_runtime(f"MiniLM {rows}×{length}", published.minilm_file(), inputs, options)


def minilm_int8(options):
    path = published.minilm_file("model_quantized")
    for rows, length in ((1, 16), (1, 128), (8, 128)):
        inputs = published.minilm_inputs(rows, length)
        against_onnx_runtime(f"int8 MiniLM {rows}×{length}", path, inputs, options)


def resnet18(options):
    with tempfile.TemporaryDirectory() as folder:
        path = published.resnet18_file(folder)
        for rows in (1, 8):
            against_onnx_runtime(f"ResNet-18 {rows}", path, published.resnet_inputs(rows), options)


def mobilenet(options):
    """The full-size benchmark's spec, as PyTorch exports it: with its norms folded."""
    from tests.oracle.model import TorchModel

    images = np.random.default_rng(0).random((8, 3, 128, 128), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "mobilenet.onnx")
        published.export_from_pytorch(TorchModel(read_spec("mobilenet"), {}), images[:2], path)
        for rows in (1, 8):
            against_onnx_runtime(f"mobilenet {rows}", path, {"x": images[:rows]}, options)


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


def smollm2_int8(options):
    from tokenizers import Tokenizer

    folder, backend = published.smollm2_folder(), get_backend("cpu", options.threads)
    source = open_source(published.SMOLLM2_SPEC, weights=folder / "model.safetensors")
    generator = Generator(QuantizedSource(source), backend, DECODED_TOKENS)
    generator.prepare(1, DECODED_TOKENS - 1)

    def tokens_a_second():
        began = time.perf_counter()
        list(generator.generate([1], DECODED_TOKENS - 1))
        return (DECODED_TOKENS - 1) / (time.perf_counter() - began)

    with tempfile.TemporaryDirectory() as scratch:
        path = llama_cpp.write_q8_0(folder, Path(scratch, "model.gguf"))
        peer = partial(llama_cpp.tokens_a_second, path, DECODED_TOKENS - 1, options.threads)
        rates = [(tokens_a_second(), peer()) for _ in range(options.rounds)]
    ours, theirs = np.median(rates, axis=0)
    print(
        f"int8 SmolLM2, tokens a second: dslc {ours:.1f}, llama.cpp {theirs:.1f}, "
        f"ratio {ours / theirs:.2f}"
    )
    if options.profile:
        print_hot_spots(generator.profile())

    text = "\n".join(topic for _, topic in sorted(topics.items()))  # Python's reference manual
    tokens = np.array(Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids)
    starts = np.linspace(0, len(tokens) - PASSAGE, PASSAGES, dtype=int)
    passages = tokens[starts[:, None] + np.arange(PASSAGE)]
    exact, narrow = (perplexity(x, backend, passages) for x in (source, QuantizedSource(source)))
    print(f"  perplexity {narrow:.3f}, and {exact:.3f} in float32: {narrow / exact - 1:+.2%}")


def perplexity(source, backend, passages):
    model, losses = dslc.Model(source, backend), []
    for row in passages:
        logits = model.predict(row[None])[0, :-1]
        logits = logits - logits.max(-1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(logits)), row[1:]])
    return np.exp(np.mean(losses, dtype=np.float64))


if __name__ == "__main__":
    benchmarks = {
        each.__name__: each
        for each in (minilm, minilm_int8, resnet18, mobilenet, smollm2, smollm2_int8)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(benchmarks))
    parser.add_argument("--threads", type=int, default=len(usable_cores()))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--profile", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.names:
        benchmarks[name](arguments)
