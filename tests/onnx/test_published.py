"""Other people's models, against ONNX Runtime, PyTorch and `transformers`."""

import json

import numpy as np
import pytest

import dslc
from tests.onnx import published
from tests.onnx.building import floats, in_onnx_runtime
from tests.training.support import command

torch = pytest.importorskip("torch")


def downloaded(fetch):
    try:
        return fetch()
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


class Mixture(torch.nn.Module):
    """Its export has the shape arithmetic of attention and of a recurrent layer."""

    def __init__(self):
        super().__init__()
        self.encoder = torch.nn.TransformerEncoderLayer(
            8, 2, 16, batch_first=True, activation="gelu"
        )
        self.lstm = torch.nn.LSTM(8, 5, batch_first=True, bidirectional=True)
        self.gru = torch.nn.GRU(10, 3, batch_first=True)

    def forward(self, x):
        return self.gru(self.lstm(self.encoder(x))[0])[0].flatten(1).log_softmax(1)


@pytest.mark.parametrize("opset", [14, 20])
def test_an_export_from_pytorch(opset, tmp_path):
    torch.manual_seed(0)
    module, x = Mixture(), floats(3, 6, 8)
    path = published.export_from_pytorch(module, x[:1], tmp_path / "m.onnx", opset_version=opset)
    found = dslc.load(path, backend="reference").predict(x)
    np.testing.assert_allclose(found, module(torch.tensor(x)).detach(), atol=1e-5)


@pytest.mark.slow
def test_minilm():
    path, inputs = downloaded(published.minilm_file), published.minilm_inputs(3, 21)
    np.testing.assert_allclose(
        dslc.load(path).predict(inputs), in_onnx_runtime(path, inputs)[0], 0, 1e-4
    )


@pytest.mark.slow
def test_resnet18(tmp_path):
    path, inputs = published.resnet18_file(tmp_path), published.resnet_inputs(2)
    np.testing.assert_allclose(
        dslc.load(path).predict(inputs), in_onnx_runtime(path, inputs)[0], 0, 1e-4
    )


@pytest.mark.slow
def test_smollm2_gives_the_logits_and_the_tokens_of_transformers():
    from transformers import AutoModelForCausalLM

    folder = downloaded(published.smollm2_folder)
    weights, tokenizer = folder / "model.safetensors", folder / "tokenizer.json"
    options = ("--generate", 32, "--tokenizer", tokenizer, "--prompt", published.PROMPT, "--json")
    outcome = command("--predict", published.SMOLLM2_SPEC, "--weights", weights, *options)
    result = json.loads(outcome.succeeded().out)
    assert result["text"].startswith(published.PROMPT)

    module = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    settings = {"max_new_tokens": 32, "do_sample": False, "eos_token_id": None}
    tokens = module.generate(torch.tensor([result["prompt"]]), **settings)
    assert result["prompt"] + result["tokens"] == tokens[0].tolist()
    found = dslc.load(published.SMOLLM2_SPEC, weights=weights).predict(tokens.numpy())
    np.testing.assert_allclose(found, module(tokens).logits.detach(), 0, 1e-3)


@pytest.mark.slow
def test_smollm2_exports_for_any_length_and_reads_back(tmp_path):
    weights, path = downloaded(published.smollm2_folder) / "model.safetensors", tmp_path / "m.onnx"
    command("--export", published.SMOLLM2_SPEC, "--weights", weights, "--out", path).succeeded()
    original = dslc.load(published.SMOLLM2_SPEC, weights=weights, backend="reference")
    for shape in ((1, 7), (2, 3)):
        tokens = np.random.default_rng(0).integers(0, 49152, shape)
        expected = original.predict(tokens)
        allowed = 5e-4 * np.abs(expected).max()  # random tokens magnify float32's rounding
        (found,) = in_onnx_runtime(path, {"tokens": tokens})
        np.testing.assert_allclose(found, expected, 0, allowed)
    found = dslc.load(path, backend="reference").predict(tokens)
    np.testing.assert_allclose(found, expected, 0, allowed)
