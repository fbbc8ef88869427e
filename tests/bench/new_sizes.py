"""What another number of rows, length or prompt costs, after one prediction has compiled.

    python -m tests.bench.new_sizes [NAME ...] [--threads N]

The cost is the first call at a size, less the second. The aim is under 0.25 s. `minilm` and
`smollm2` download their models, and run only when they are named.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import dslc
from tests.onnx import published

SIZES = [(3, 40), (1, 7), (5, 129), (2, 1), (8, 64), (1, 250)]  # rows and length
VOCABULARY = 100


def tokens(rows, length):
    return np.random.default_rng(length).integers(1, VOCABULARY, (rows, length))


def language_model(*mixer):
    return {
        "schema_version": 1,
        "model": {"name": "m", "batch": 8},
        "inputs": [{"name": "tokens", "shape": ["batch", "length"], "dtype": "int64"}],
        "blocks": {"mixer": {"inputs": ["h"], "layers": list(mixer)}},
        "layers": [
            {"kind": "embedding", "num_embeddings": VOCABULARY, "embedding_dim": 64},
            {"kind": "block", "block": "mixer", "repeat": 4},
            {"kind": "linear", "out_features": VOCABULARY},
        ],
    }


TRANSFORMER = language_model(
    {"kind": "transformer_encoder", "num_heads": 4, "dim_feedforward": 256, "causal": True}
)
LSTM = language_model({"kind": "lstm", "hidden_size": 64})


def from_transformers(model, folder):
    import torch

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, x):
            return self.model(x, attention_mask=x > 0, use_cache=False)[0]

    free = {"x": {0: "rows", 1: "length"}}
    return published.export_from_pytorch(Logits(), tokens(2, 9), folder / "m.onnx", free)


def bert(folder):
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 64, "num_hidden_layers": 4, "num_attention_heads": 4}
    return from_transformers(BertModel(BertConfig(vocab_size=VOCABULARY, **sizes)), folder)


def gpt2(folder):
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=VOCABULARY, n_embd=64, n_layer=4, n_head=4)
    return from_transformers(GPT2LMHeadModel(config), folder)


def resnet(folder):
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[16, 32, 64, 128])
    module, free = ResNetForImageClassification(config), {"x": {0: "rows", 2: "h", 3: "w"}}
    return published.export_from_pytorch(module, images(1, 32), folder / "m.onnx", free)


def images(rows, length):
    return np.ones((rows, 3, 32 + length, 160 - length // 2), np.float32)


def predicting(inputs):
    return lambda model, *sizes: partial(model.predict, inputs(*sizes))


def generating(model, _, length):
    return partial(model.generate, tokens(1, length)[0].tolist(), 2)


# How to get each model, given a scratch folder, and how to make a call of given sizes.
SMALL = {
    "transformer": (lambda _: TRANSFORMER, predicting(tokens)),
    "lstm": (lambda _: LSTM, predicting(tokens)),
    "bert": (bert, predicting(tokens)),
    "gpt2": (gpt2, predicting(tokens)),
    "resnet": (resnet, predicting(images)),
    "transformer-prompts": (lambda _: TRANSFORMER, generating),
    "lstm-prompts": (lambda _: LSTM, generating),
    "gpt2-prompts": (gpt2, generating),
}
PUBLISHED = {
    "minilm": (lambda _: published.minilm_file(), predicting(published.minilm_inputs)),
    "smollm2": (lambda _: published.SMOLLM2_SPEC, generating),
}


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(name, threads):
    make, call_for = (SMALL | PUBLISHED)[name]
    weights = published.smollm2_folder() / "model.safetensors" if name == "smollm2" else None
    with tempfile.TemporaryDirectory() as folder:
        model = dslc.load(make(Path(folder)), weights=weights, threads=threads)
        calls = [call_for(model, *sizes) for sizes in SIZES]
        first, *costs = (seconds(call) - seconds(call) for call in calls)
    listed = " ".join(f"{cost:6.3f}" for cost in costs)
    print(f"{name:20} first {first:5.1f} s, then {listed}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SMALL))
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    for name in options.names:
        measure(name, options.threads)
