"""Edits to `plan.py` give the run that the same edits to the spec would, or are refused."""

import copy
import json
import sys
from dataclasses import replace

import pytest

from dslc import DslcError
from dslc.driver.job import Job
from dslc.driver.opening import open_source
from dslc_runtime.scripts.editing import edited
from tests.training.support import REFERENCE, command, generated, mlp, process, save
from tests.training.test_hyperparameters import dropouts, losses, optimizers


def watching(x):
    schedule = {"kind": "plateau", "factor": x, "patience": int(10 * x), "min_lr": x / 100}
    stopping = {"patience": int(10 * x), "monitor": "mae" if x == 0.5 else "loss"}
    training = {"seed": int(10 * x), "shuffle": x == 0.5, "early_stopping": stopping}
    training |= {"epochs": 3, "metrics": ["r2"]} if x == 0.5 else {"steps": 5, "log_every": 2}
    optimizer = {"kind": "lbfgs", "history_size": int(10 * x), "schedule": schedule}
    return mlp(optimizer=optimizer, training=training, data=generated(16, validation=x))


def edit(job, spec):
    return edited(job.plan, job.source.request, spec, job.fitting_metrics)


@pytest.mark.parametrize("spec_with", [optimizers, losses, dropouts, watching])
def test_an_edit_gives_the_plan_of_the_edited_spec(spec_with):
    old, new = (Job(open_source(spec_with(x))) for x in (0.5, 0.3))
    plan, request = edit(old, new.plan.spec)
    assert plan != old.plan
    assert (replace(plan, unstated=new.plan.unstated), request) == (new.plan, new.source.request)


@pytest.mark.parametrize(
    ("section", "key", "value", "message"),
    [
        ("optimizer", "momentum", 0.9, "optimizer.momentum was 0.0 when the kernels were made"),
        ("optimizer", "clip_grad_norm", 1, "optimizer.clip_grad_norm was unset"),
        ("optimizer", "learning_rat", 1, "optimizer.learning_rat was unset"),
        ("optimizer", "kind", "adam", "optimizer.kind was 'sgd'"),
        ("optimizer", "learning_rate", -1, "learning_rate must be a number above 0, and not -1"),
        ("optimizer", "learning_rate", None, "must be a number above 0"),
        ("loss", "weight", "2", "loss.weight must be a number"),
        ("model", "batch", 4, "model.batch was 8"),
        ("training", "epochs", 4, "one of training.epochs, training.steps, or"),
        ("training", "metrics", ["f1"], "some of 'mae'"),
        ("data", "target_transform", "standard", "data.target_transform was 'none'"),
    ],
)
def test_what_the_kernels_cannot_follow_is_refused(section, key, value, message):
    job = Job(open_source(mlp(data=generated())))
    spec = copy.deepcopy(job.plan.spec)
    spec[section][key] = value
    with pytest.raises(DslcError, match=message):
        edit(job, spec)


def test_the_recorded_spec_repeats_an_edited_run(tmp_path, in_a_scratch_folder):
    optimizer = {"kind": "sgd", "learning_rate": 0.01, "weight_decay": 0.001}
    spec = save(mlp(optimizer=optimizer, data=generated(16)), tmp_path)
    command("--emit", spec, "--out", "gen").succeeded()
    text = (tmp_path / "gen/plan.py").read_text()
    edits = {"learning_rate=0.01": "learning_rate=0.2", "decay=0.001": "decay=0.9"}
    for old, new in (edits | {" seed=0": " seed=4"}).items():
        assert text.count(old) == text.count(old.partition("=")[0]) == 1
        text = text.replace(old, new)
    (tmp_path / "gen/plan.py").write_text(text)
    found = process(sys.executable, "gen/train.py", "--out", "run", "--json").json()
    recorded = json.loads((tmp_path / "run/spec.json").read_text())["optimizer"]
    assert (recorded["learning_rate"], recorded["weight_decay"]) == (0.2, 0.9)
    again = command("--run", "run/spec.json", *REFERENCE, "--json").json()
    assert found["final_loss"] == pytest.approx(again["final_loss"])
