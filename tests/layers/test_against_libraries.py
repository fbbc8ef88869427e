"""The kinds that follow a library other than `torch.nn`, against that library itself."""

import numpy as np
import pytest

from tests.spec.helpers import model_of, network, run

X = np.random.default_rng(0).normal(size=(2, 19, 24)).astype(np.float32)


def ours_and(theirs, layer):
    """Our output and parameters, which `theirs` then has too."""
    import torch

    model = model_of(network({"name": "y", **layer}, shape=["batch", *X.shape[1:]]))
    values = model.initial_values(0)
    theirs.load_state_dict({name[2:]: torch.tensor(each) for name, each in values.items()})
    return run(model, x=X)["y"], torch.tensor(X)


def test_mamba():
    mamba = pytest.importorskip("transformers.models.mamba.modeling_mamba")
    mixer = mamba.MambaMixer(mamba.MambaConfig(hidden_size=24), layer_idx=0).eval()
    ours, x = ours_and(mixer, {"kind": "mamba"})
    np.testing.assert_allclose(ours, mixer(x).detach(), atol=1e-6)


def test_llamas_attention_and_mlp():
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    import torch

    config = llama.LlamaConfig(
        hidden_size=24,
        intermediate_size=7,
        num_attention_heads=6,
        num_key_value_heads=2,
        rope_parameters={"rope_type": "default", "rope_theta": 50.0},
        attn_implementation="sdpa",
    )
    attention, mlp = llama.LlamaAttention(config, layer_idx=0), llama.LlamaMLP(config)
    options = {"num_heads": 6, "num_kv_heads": 2, "causal": True, "rope_theta": 50, "bias": False}
    ours, x = ours_and(attention, {"kind": "attention", **options})
    turns = llama.LlamaRotaryEmbedding(config)(x, torch.arange(19)[None])
    np.testing.assert_allclose(ours, attention(x, turns, None)[0].detach(), atol=1e-6)
    ours, x = ours_and(mlp, {"kind": "swiglu", "intermediate_size": 7, "bias": False})
    np.testing.assert_allclose(ours, mlp(x).detach(), atol=1e-6)


@pytest.mark.parametrize("wavelet", ["haar", *(f"db{order}" for order in range(1, 9))])
def test_wavelets_are_the_unpadded_part_of_pywavelets(wavelet):
    pywt = pytest.importorskip("pywt")
    first = pywt.Wavelet(wavelet).dec_len // 2 - 1
    rows, columns = slice(first, 19 // 2), slice(first, 24 // 2)

    model = model_of(network({"kind": "dwt1d", "wavelet": wavelet}, shape=X.shape))
    expected = np.stack(pywt.dwt(X, wavelet), 2)[..., columns].reshape(2, 38, -1)
    np.testing.assert_allclose(run(model, x=X)["0"], expected, atol=1e-5)

    model = model_of(network({"kind": "dwt2d", "wavelet": wavelet}, shape=[1, *X.shape]))
    approximation, details = pywt.dwt2(X, wavelet)
    expected = np.concatenate(np.stack([approximation, *details], 1))[None, :, rows, columns]
    np.testing.assert_allclose(run(model, x=X[None])["0"], expected, atol=1e-5)
