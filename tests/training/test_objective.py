import numpy as np
import pytest

from dslc import DslcError
from tests.training.support import assert_same_bits, classification, load, mlp, regression

ADAM = {"kind": "adam"}
FROZEN = [{"kind": "linear", "out_features": 3, "trainable": False}]
REFUSED = [
    ({"loss": {"kind": "mse", "prediction": "hiden"}}, "loss.prediction: .*'hidden'"),
    ({"loss": {"kind": "mse", "target": "hidden"}}, r"loss.target: 'hidden' is \[8, 7\].*\[8, 3\]"),
    ({"loss": [{"kind": "mse"}, {"kind": "l1", "mask": "hidden"}]}, r"loss\[1\].mask: is \[8, 7\]"),
    ({"loss": [{"kind": "mse"}, {"kind": "cross_entropy"}]}, "as classes here, and as values"),
    ({"loss": {"kind": "cross_entropy", "target": 3}}, "not a class from 0 to 2"),
    ({"loss": {"kind": "bce_with_logits", "target": 2}}, "between 0 and 1"),
    ({"loss": {"kind": "cross_entropy", "target": 0, "class_weight": [1]}}, "class_weight: has 1"),
    ({"layers": FROZEN}, "no trainable parameter"),
    ({"optimizer": {**ADAM, "momentum": 0.9}}, "momentum: unknown key"),
    ({"optimizer": {"kind": "sgd", "nesterov": True}}, "nesterov: has no effect"),
    ({"optimizer": {"kind": "lbfgs", "weight_decay": 1}}, "weight_decay: unknown key"),
    ({"optimizer": [{**ADAM, "steps": 2}, ADAM], "training": {}}, "needs its own steps"),
    ({"optimizer": [{**ADAM, "steps": 2}] * 2}, "training.steps: the optimizer's phases"),
    ({"training": {}}, "needs epochs or steps"),
    ({"training": {"steps": 1, "epochs": 1}}, "together with epochs"),
    ({"training": {"steps": 1, "metrics": ["accuracy"]}}, "'accuracy' does not fit.*rmse"),
    ({"training": {"steps": 1, "early_stopping": {"patience": 1}}}, "set data.validation"),
    (
        {"training": {"steps": 1, "early_stopping": {"patience": 1, "monitor": "f1"}}},
        "monitor: 'f1'",
    ),
]


@pytest.mark.parametrize(("keys", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_refused(keys, message):
    spec, data = mlp(**keys), regression()
    if "target" in spec["loss"]:
        del data["target"]
    with pytest.raises(DslcError, match=message):
        load(spec).fit(train=data)


def test_a_label_past_the_last_layer_names_both():
    with pytest.raises(DslcError, match=r"value 2, but layer 'out' takes 0 to 1.*size of 3"):
        load(mlp(2, loss={"kind": "cross_entropy"})).fit(train=classification())


def test_metrics_need_a_target_somewhere():
    spec = mlp(loss={"kind": "mean"}, training={"steps": 1, "metrics": ["mae"]})
    with pytest.raises(DslcError, match="no split of the data has a 'target'"):
        load(spec).fit(train={"x": regression()["x"]})


def test_masked_rows_count_in_neither_loss_nor_metrics():
    training = {"steps": 5, "metrics": ["mae", "r2"]}
    data, known = regression(), np.arange(29) % 4 > 0
    spoilt = {"x": data["x"], "target": np.where(known[:, None], data["target"], 1e200)}
    masked = load(mlp(batch="all", loss={"kind": "mse", "mask": "known"}, training=training))
    found = masked.fit(train={**spoilt, "known": known})
    expected = load(mlp(batch="all", training=training)).fit({k: x[known] for k, x in data.items()})
    assert found.metrics["train"] == pytest.approx(expected.metrics["train"], 1e-12)


def test_a_batch_that_is_all_masked_changes_nothing():
    model = load(mlp(loss={"kind": "mse", "mask": "known"}))
    before = model.weights
    result = model.fit(train={**regression(), "known": np.zeros(29, bool)})
    assert result.final_loss == 0
    assert_same_bits(model.weights, before)


def test_classes_are_scored_from_the_logits_when_the_output_is_their_sigmoid():
    training = {"steps": 200, "metrics": ["accuracy"]}
    spec = mlp(1, loss={"kind": "bce_with_logits", "prediction": "out"}, training=training)
    spec["layers"].append({"name": "chance", "kind": "sigmoid"})
    data, model = classification(classes=2), load(spec)
    accuracy = model.fit(train=data).metrics["train"]["accuracy"]
    assert accuracy == np.mean((model.predict(data["x"])[:, 0] > 0.5) == data["target"]) > 0.7
