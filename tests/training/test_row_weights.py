"""A term's `sample_weight` and `scale`."""

import numpy as np
import pytest
import torch.nn.functional as F

from dslc_runtime.errors import DslcError
from tests.training.support import BACKENDS, classification, load, mlp, regression
from tests.training.test_parity import assert_matches, sgd, steps_of

COUNTS = np.random.default_rng(1).integers(0, 4, 29)


@pytest.mark.parametrize(
    ("loss", "make_data"),
    [
        ({"kind": "mse"}, regression),
        ({"kind": "quantile", "quantile": 0.7}, regression),
        ({"kind": "cross_entropy", "class_weight": [1, 0.5, 3]}, classification),
    ],
)
def test_a_weight_counts_as_that_many_rows(loss, make_data):
    data = make_data()
    weighted = load(mlp(batch="all", loss={**loss, "sample_weight": "count"}))
    repeated = load(mlp(batch="all", loss=loss))
    ours = weighted.fit({**data, "count": COUNTS})
    theirs = repeated.fit({name: np.repeat(values, COUNTS, 0) for name, values in data.items()})
    assert ours.metrics["train"]["loss"] == pytest.approx(theirs.metrics["train"]["loss"])
    for name, values in repeated.weights.items():
        np.testing.assert_allclose(weighted.weights[name], values, atol=1e-12)


@pytest.mark.parametrize("backend", BACKENDS)
def test_layers_weigh_and_scale_without_a_gradient(backend):
    spec = mlp(loss={"kind": "huber", "sample_weight": "size", "scale": "size"}, outputs=["out"])
    spec["layers"].append({"name": "size", "kind": "formula", "formula": "exp(hidden[:, :1])"})

    def loss_of(values, batch):
        size = values["hidden"][:, :1].exp().detach()
        losses = F.huber_loss(values["out"] / size, batch["target"] / size, reduction="none")
        return (losses * size).sum() / (3 * size.sum())

    assert_matches(spec, regression(), loss_of, [steps_of(sgd)], backend)


def table_model(folder, weights):
    rows = "".join(f"{n},{n % 3},{weight}\n" for n, weight in enumerate(weights))
    (folder / "t.csv").write_text(f"a,target,w\n{rows}")
    data = {"train": str(folder / "t.csv"), "column_types": {"a": "number"}}
    inputs = [{"name": "x", "shape": ["batch", 1]}]
    return load(mlp(1, loss={"kind": "l1", "sample_weight": "w"}, inputs=inputs, data=data))


def test_a_column_of_weights_is_no_feature_and_is_not_needed_to_predict(tmp_path):
    model = table_model(tmp_path, [1, 0.5, 0, 2])
    model.fit()
    assert model.predict({"a": 2}).shape == (1, 1)


@pytest.mark.parametrize("bad", ["-1", ""])
def test_a_bad_weight_is_refused_by_line(tmp_path, bad):
    with pytest.raises(DslcError, match=r"line 4, column 'w'.* is not a weight"):
        table_model(tmp_path, [1, 0.5, bad, 2]).fit()


def test_negative_weights_in_an_array_are_refused():
    with pytest.raises(DslcError, match="a weight cannot be negative"):
        load(mlp(loss={"kind": "mse", "sample_weight": "w"})).fit({**regression(), "w": COUNTS - 1})


def test_a_scale_is_a_layer():
    with pytest.raises(DslcError, match="no layer 'hiden'; did you mean 'hidden'"):
        load(mlp(loss={"kind": "mse", "scale": "hiden"})).fit(regression())
