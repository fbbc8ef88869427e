"""`randn_like` when scoring: drawn where it is a target, and otherwise zero."""

import numpy as np
import pytest

from tests.training.support import load

X = np.random.default_rng(0).normal(size=(1280, 4))


def formula(name, text):
    return {"name": name, "kind": "formula", "formula": text}


def denoiser(loss, *more, batch=128, seed=0):
    return {
        "schema_version": 1,
        "model": {"name": "m", "batch": batch},
        "inputs": [{"name": "x", "shape": ["batch", 4]}],
        "layers": [
            formula("noise", "randn_like(x)"),
            formula("noisy", "0.95 * x + 0.3 * noise"),
            {"name": "guess", "kind": "linear", "out_features": 4},
            *more,
        ],
        "outputs": ["guess"],
        "loss": loss,
        "optimizer": {"kind": "adam", "learning_rate": 0.05},
        "training": {"epochs": 8, "seed": seed},
    }


def scores(spec):
    metrics = load(spec).fit({"x": X}, validation=0.2).metrics
    return [metrics[split]["loss"] for split in ("train", "validation")]


@pytest.mark.parametrize(
    "spec",
    [
        denoiser({"kind": "mse", "target": "noise"}),
        denoiser({"kind": "mse", "target": "minus"}, formula("minus", "-noise")),
        denoiser({"kind": "mse", "prediction": "noise", "target": "guess"}),
        denoiser({"kind": "mean", "prediction": "e"}, formula("e", "(guess - noise)**2")),
    ],
)
def test_noise_that_is_a_target_is_scored(spec):
    # The best linear guess leaves this much of the noise's variance.
    assert scores(spec) == pytest.approx([1 - 0.3**2 / (0.95**2 + 0.3**2)] * 2, abs=0.1)


def test_the_noise_depends_on_the_seed_and_the_row_and_not_on_the_batch():
    def variance(**keys):
        spec = denoiser({"kind": "mse", "target": "noise"}, **keys)
        spec["layers"][2]["init"] = "zeros"
        spec["optimizer"]["learning_rate"], spec["training"]["epochs"] = 1e-20, 1
        return scores(spec)

    assert variance() == variance() == pytest.approx(variance(batch=100), 1e-6)
    assert variance() != pytest.approx(variance(seed=1), 1e-4)


@pytest.mark.parametrize(
    "spec",
    [
        denoiser({"kind": "mse", "target": "x"}),
        denoiser({"kind": "mean", "prediction": "e"}, formula("e", "(guess - x)**2")),
    ],
)
def test_other_noise_is_zero_when_scoring_as_in_predicting(spec):
    model = load(spec)
    scored = model.fit({"x": X}).metrics["train"]["loss"]
    assert scored == pytest.approx(np.mean((model.predict(X) - X) ** 2), 1e-4)
