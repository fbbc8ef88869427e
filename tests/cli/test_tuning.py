import json
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import dslc
from dslc.driver.search import Setting, search
from dslc_runtime.data import Settings
from dslc_runtime.data.cutting import Fold, cut
from dslc_runtime.errors import DslcError
from tests.training.support import REFERENCE, command

ROWS = np.arange(5, 108)
RATES = "optimizer.learning_rate=1e-5,0.1,1e30"


def folds_of(count, unused=0.0, validation=None, **keys):
    settings = (Settings(test=Fold(n, count, unused), validation=validation) for n in range(count))
    return [cut(ROWS, each, **keys) for each in settings]


def test_folds_share_out_the_classes_and_spare_the_test_rows():
    classes = ROWS % 7 == 0
    spared = cut(ROWS, Settings(test=0.2), classes=classes)["train"].tolist()
    folds = folds_of(4, 0.2, 0.1, classes=classes)
    assert sorted(np.concatenate([fold["test"] for fold in folds])) == spared
    for fold in folds:
        assert sorted(np.concatenate(list(fold.values()))) == spared and len(fold) == 3
        assert (fold["test"] % 7 == 0).sum() == 3


def test_folds_keep_groups_whole_and_train_on_the_past():
    for fold in folds_of(3, groups=ROWS % 11):
        assert not set(fold["train"] % 11) & set(fold["test"] % 11)
    for fold in folds_of(3, times=-(ROWS // 2)):
        assert (fold["train"] // 2).min() > (fold["test"] // 2).max()
    with pytest.raises(DslcError, match="too few rows, groups or times for 3 folds"):
        folds_of(3, groups=ROWS % 2)


@pytest.fixture
def rows():
    x = np.random.default_rng(0).normal(size=(41, 2)).round(3)
    table = np.column_stack([x, x @ [2, -1]])
    np.savetxt("rows.csv", table, "%.4f", ",", header="a,b,target", comments="")
    return table


@pytest.fixture
def spec(rows):
    spec = {
        "schema_version": 1,
        "model": {"name": "line", "batch": 8},
        "inputs": [{"name": "x", "shape": ["batch", 2]}],
        "layers": [{"kind": "linear", "out_features": 1}],
        "loss": {"kind": "mse"},
        "optimizer": {"kind": "sgd", "learning_rate": 0.01},
        "training": {"epochs": 3, "metrics": ["r2"]},
        "data": {"train": "rows.csv"},
    }
    Path("spec.json").write_text(json.dumps(spec))
    return "spec.json"


def test_a_fold_scores_as_a_run_on_its_own_files_does(spec, rows):
    found = command("--run", spec, "--folds", 3, "--json", *REFERENCE).json()
    for name, chosen in cut(np.arange(41), Settings(test=Fold(1, 3))).items():
        np.savetxt(f"{name}.csv", rows[chosen], "%.4f", ",", header="a,b,target", comments="")
    alone = dslc.load(spec, backend="reference").fit("train.csv", test="test.csv")
    assert found["folds"]["scores"][1] == pytest.approx(alone.metrics["test"])
    assert Path(found["out"], "report.html").exists()


@pytest.mark.parametrize("scoring", [("--set", "data.validation=0.3"), ("--folds", 2)])
def test_the_best_trial_is_run(spec, scoring):
    found = command("--run", spec, "--search", RATES, *scoring, "--json", *REFERENCE).json()
    assert found["search"]["best"] == ["optimizer.learning_rate=0.1"]
    assert found["search"]["trials"][2]["scores"] is None
    stored = json.loads(Path(found["out"], "spec.json").read_text())
    assert stored["optimizer"]["learning_rate"] == 0.1


def test_a_search_of_numbers_compiles_once(spec, compiled, monkeypatch):
    kept = {}
    store = SimpleNamespace(read=kept.get, write=kept.__setitem__)
    monkeypatch.setattr("dslc.emit.cache.store", store)
    command("--run", spec, "--set", "data.validation=0.3").succeeded()
    compiled.clear()
    ranges = ("--search", "optimizer.learning_rate=0.001..0.1", "--search", "training.epochs=2..9")
    command("--run", spec, "--set", "data.validation=0.3", *ranges, "--trials", 4).succeeded()
    assert not compiled


def test_a_range_is_searched_repeatably():
    def cost_of(overrides):
        rate, kind = (each.partition("=")[2] for each in overrides)
        return abs(math.log10(float(rate)) + 3) if kind == "b" else math.nan

    settings = [Setting.parse("rate=1e-6..1"), Setting.parse("kind=a,b")]
    best = search(settings, 25, cost_of, seed=1)
    assert cost_of(best) < 0.5 and best == search(settings, 25, cost_of, seed=1)


@pytest.mark.parametrize(
    ("values", "expected"),
    [("1, 2", ["1", "2"]), ("[1,2]", ["1", "2"]), ("[relu,tanh]", ["relu", "tanh"]),
     ("[1,2],[3,4]", ["[1, 2]", "[3, 4]"])],
)  # fmt: skip
def test_values_as_they_are_typed(values, expected):
    assert Setting.parse(f"a.b={values}").values == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--search", RATES], "needs rows to score on"),
        (["--search", "model.batch=8"], "give several values"),
        (["--search", "model.batch=8,-1"], "--set model.batch"),
        (["--search", "data.test=0.1,0.2"], "scores would not compare"),
        (["--folds", 42], "too few rows"),
    ],
)
def test_refusals(spec, options, message):
    command("--run", spec, *options, *REFERENCE).failed(message)
