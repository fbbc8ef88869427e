"""Other people's models, for tests and benchmarks."""

import warnings
from pathlib import Path

import numpy as np

MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM2_SPEC = Path(__file__).parents[2] / "testdata" / "smollm2.json"
PROMPT = "The history of the compiler begins with"


def minilm_file(name="model"):
    """`model_quantized` is the one with int8 products."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(MINILM, f"onnx/{name}.onnx"))


def minilm_inputs(rows, length):
    """Random tokens. Each row after the first ends in more padding."""
    tokens = np.random.default_rng(0).integers(1000, 30000, (rows, length))
    mask = np.arange(length) < length - np.arange(rows)[:, None] * (length // (2 * rows))
    return {
        "input_ids": tokens * mask,
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": np.zeros_like(tokens),
    }


def smollm2_folder():
    from huggingface_hub import hf_hub_download

    files = ("config.json", "generation_config.json", "tokenizer.json", "model.safetensors")
    return Path([hf_hub_download(SMOLLM2, name) for name in files][-1]).parent


def export_from_pytorch(module, example, path, free=None, **options):
    """With one input, `x`, whose batch is free unless other axes are named."""
    import torch

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the tracing exporter's age
        torch.onnx.export(
            module.eval(),
            (torch.tensor(example),),
            path,
            input_names=["x"],
            dynamic_axes=free or {"x": {0: "rows"}},
            dynamo=False,
            **options,
        )
    return path


def resnet18_file(folder):
    """With random weights and running statistics."""
    import torch
    from transformers import ResNetConfig, ResNetForImageClassification

    torch.manual_seed(0)
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    module = ResNetForImageClassification(ResNetConfig(layer_type="basic", **sizes))
    with torch.no_grad():
        for _ in range(4):
            module(torch.randn(2, 3, 64, 64))
    return export_from_pytorch(module, resnet_inputs(1)["x"], Path(folder) / "resnet18.onnx")


def resnet_inputs(rows):
    return {"x": np.random.default_rng(0).standard_normal((rows, 3, 224, 224), np.float32)}
