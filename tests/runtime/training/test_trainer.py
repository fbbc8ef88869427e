import numpy as np
import pytest

from dslc import DslcError
from tests.training.support import classification, generated, load, mlp, regression

FAST = {"kind": "adam", "learning_rate": 0.1}


def overfitted(patience, epochs=40):
    training = {"epochs": epochs, "early_stopping": {"patience": patience}}
    model = load(mlp(optimizer=FAST, training=training))
    return model, model.fit(train=regression(12), validation=regression(40, seed=1))


@pytest.mark.parametrize("patience", [3, 1000])
def test_early_stopping_keeps_the_best_weights_however_the_run_ends(patience):
    model, result = overfitted(patience)
    curve = [row["validation_loss"] for row in result.history]
    assert result.best_epoch == np.argmin(curve) + 1 < len(curve)
    assert len(curve) == min(result.best_epoch + patience, 40)
    held_out = regression(40, seed=1)
    error = np.mean((model.predict(held_out["x"]) - held_out["target"]) ** 2)
    assert error == pytest.approx(min(curve)) == result.metrics["validation"]["loss"]


def test_early_stopping_can_watch_a_metric_that_rises():
    training = {"epochs": 30, "early_stopping": {"patience": 4, "monitor": "accuracy"}}
    model = load(mlp(loss={"kind": "cross_entropy"}, training=training))
    result = model.fit(train=classification(), validation=classification(50, seed=1))
    curve = [row["validation_accuracy"] for row in result.history]
    assert result.best_epoch == np.argmax(curve) + 1 > 1


@pytest.mark.parametrize(
    ("log_every", "steps"), [(None, [3, 7, 9]), (4, [0, 4, 8, 9]), (9, [0, 9]), (0, [])]
)
def test_logged_steps(log_every, steps):
    every = load(mlp(training={"steps": 10, "log_every": 1})).fit(train=regression()).losses
    training = {"steps": 10} if log_every is None else {"steps": 10, "log_every": log_every}
    result = load(mlp(training=training)).fit(train=regression())
    assert result.losses == [every[step] for step in steps]
    assert result.final_loss == every[-1][1]


def test_resampling_draws_new_rows_each_epoch_but_scores_the_first():
    def fitted(resample):
        optimizer = {"kind": "sgd", "learning_rate": 1e-300}
        data = generated(resample=resample)
        return load(mlp(optimizer=optimizer, training={"epochs": 3}, data=data)).fit()

    fixed, drawn = fitted(False), fitted(True)
    assert len({round(row["loss"], 9) for row in fixed.history}) == 1
    assert len({round(row["loss"], 9) for row in drawn.history}) == 3
    assert drawn.metrics == fixed.metrics


def test_dropout_changes_with_the_step_and_the_seed():
    def losses(seed):
        spec = mlp(batch="all", between=[{"kind": "dropout", "p": 0.5}])
        spec["optimizer"]["learning_rate"] = 1e-300
        spec["training"] |= {"steps": 4, "seed": seed}
        spec["layers"][0]["init"] = spec["layers"][-1]["init"] = "ones"
        return [loss for _, loss in load(spec).fit(train=regression()).losses]

    assert len({*losses(0), *losses(1)}) == 8
    assert losses(0) == losses(0)


@pytest.mark.parametrize("log_every", [0, 1])
def test_divergence_names_the_first_bad_step(log_every):
    """The loss is w², and each step multiplies w by 1 − 2e30: 1, 4e60, …, 1e303, and then inf."""
    formula = {
        "kind": "formula",
        "formula": "w + 0 * x",
        "parameters": {"w": {"shape": [], "init": 1}},
    }
    spec = mlp(layers=[formula], loss={"kind": "mse", "target": 0})
    spec["optimizer"]["learning_rate"] = 1e30
    spec["training"] |= {"steps": 5000, "log_every": log_every}
    with pytest.raises(DslcError, match="no longer finite at step 6; lower"):
        load(spec).fit(train={"x": regression()["x"]})


def test_lbfgs_backs_off_from_a_trial_that_is_not_a_number():
    parameters = {"w": {"shape": [], "init": 3}}
    formula = {"name": "y", "kind": "formula", "formula": "w - log(w)", "parameters": parameters}
    optimizer = {"kind": "lbfgs", "learning_rate": 20}
    spec = mlp(batch="all", layers=[formula], loss={"kind": "mean"}, optimizer=optimizer)
    assert load(spec).fit(train={"x": regression()["x"]}).parameters == {
        "y.w": pytest.approx(1, 1e-4)
    }


def test_only_splits_with_a_target_get_metrics():
    spec = mlp(loss={"kind": "mse", "target": 0}, training={"steps": 2, "metrics": ["mae"]})
    model, test = load(spec), regression(10, seed=1)
    metrics = model.fit(train={"x": regression()["x"]}, test=test).metrics
    assert list(metrics["train"]) == ["loss"]
    error = np.abs(model.predict(test["x"]) - test["target"]).mean()
    assert metrics["test"]["mae"] == pytest.approx(error)
