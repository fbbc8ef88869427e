"""Each setting in `plan.py`, and each option of `train.py`, does what `--set` does for `dslc`."""

import copy
import json
from dataclasses import replace

import numpy as np
import pytest

from dslc import DslcError
from dslc.driver.job import Job
from dslc.driver.opening import open_source
from dslc.layers import initializers
from dslc_runtime.scripts import training
from dslc_runtime.scripts.folder import ProjectFolder
from tests.emit.test_editing import watching
from tests.training.support import TESTDATA, assert_same_bits, command, generated, mlp, save
from tests.training.test_hyperparameters import dropouts, losses, optimizers

RELEASE = TESTDATA / "release-1"
NORMAL = {"kind": "normal_seeded", "mean": 1.0, "std": 2.0}
OTHER_VALUES = {
    "monitor": lambda x: "loss" if x != "loss" else "accuracy",
    "metrics": lambda x: [] if x else ["mae"],
    "missing": lambda x: [*x, "?"],
    "root": lambda x: x + "/../data",
    "train": lambda x: f"./{x}" if isinstance(x, str) else {**x, "x": NORMAL},
    "encoding": lambda x: "cp1252",
}


def every_initializer():
    names = ["xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal", "orthogonal"]
    layers = [{"kind": "linear", "out_features": 4, "init": name} for name in [*names, "normal"]]
    layers += [{"kind": "layer_norm"}, {"kind": "reshape", "shape": ["batch", 2, 2]}]
    return mlp(between=[*layers, {"kind": "mamba"}, {"kind": "flatten"}], data=generated(16))


def emitted(spec, folder, *options):
    path = save(spec, folder) if isinstance(spec, dict) else spec
    command("--emit", path, "--out", folder / "gen", *options).succeeded()
    return path, ProjectFolder(folder / "gen")


def start_of_project(folder, *options):
    """All that a run of `train.py` starts from."""
    arguments = training.option_parser(folder.project).parse_args([*map(str, options)])
    used = training.as_used(folder, arguments)
    return used.training, used.data, training.initial_weights(folder, used, arguments.weights)


def assert_starts_as_dslc_does(start, path, overrides, weights=None):
    plan, request, initial = start
    job = Job(open_source(path, overrides, weights))
    assert (replace(plan, unstated=job.plan.unstated), request) == (job.plan, job.source.request)
    assert_same_bits(initial, job.inference.read_weights())


def leaves(settings, path=()):
    for key, value in settings.items():
        if isinstance(value, dict) and (*path, key) != ("data", "train"):
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


def other(value):
    if isinstance(value, list):
        return list(map(other, value))
    if isinstance(value, bool):
        return not value
    return value * 0.75 or 0.125 if isinstance(value, float) else (value or 2) + 1


def with_setting(settings, path, value):
    holder = edited = copy.deepcopy(settings)
    for key in path[:-1]:
        holder = holder[key]
    if path in (("training", "epochs"), ("training", "steps")):
        holder.pop("epochs", None), holder.pop("steps")
    holder[path[-1]] = value
    return edited


@pytest.mark.parametrize(
    "spec",
    [
        *(make(0.5) for make in (optimizers, losses, dropouts)),
        watching(0.5),
        TESTDATA / "tiny_mlp.json",
        RELEASE / "specs/classifier.json",
    ],
    ids=["optimizers", "losses", "dropouts", "watching", "version 0", "table"],
)
def test_every_setting_takes_effect(spec, tmp_path, monkeypatch):
    path, folder = emitted(spec, tmp_path)
    settings = folder.settings()
    old_plan, old_request, old_weights = start_of_project(folder)
    assert len(list(leaves(settings))) > 5
    for place, old in leaves(settings):
        new = OTHER_VALUES.get(place[-1], other)(old)
        monkeypatch.setattr(ProjectFolder, "settings", lambda _: with_setting(settings, place, new))  # noqa: B023
        plan, request, weights = start = start_of_project(folder)
        assert (
            replace(plan, spec=old_plan.spec) != old_plan
            or request != old_request
            or any((weights[name] != old_weights[name]).any() for name in weights)
        ), place
        override = f"{'.'.join(map(str, place))}={json.dumps(new)}"
        assert_starts_as_dslc_does(start, path, [override])


@pytest.mark.parametrize(
    ("spec", "options", "overrides"),
    [
        (every_initializer(), ["--seed", 7, "--epochs", 3], ["seed=7", "epochs=3"]),
        (RELEASE / "specs/vocabulary.json", ["--seed", 0, "--steps", 9], ["seed=0", "steps=9"]),
        (RELEASE / "specs/text.json", ["--seed", 5], ["seed=5"]),
        (TESTDATA / "tiny_mlp.json", ["--seed", 3, "--epochs", 4], ["seed=3", "steps=4"]),
    ],
)
def test_options_give_the_run_that_set_would(spec, options, overrides, tmp_path):
    path, folder = emitted(spec, tmp_path)
    start = start_of_project(folder, *options, "--learning-rate", "3e-3")
    overrides = [*(f"training.{each}" for each in overrides), "optimizer.learning_rate=0.003"]
    assert_starts_as_dslc_does(start, path, overrides)


def test_a_seed_draws_only_the_weights_that_were_not_given(tmp_path):
    _, first = emitted(mlp(data=generated()), tmp_path)
    given = first.initial_weights.rename(tmp_path / "given.safetensors")
    spec = mlp(data=generated())
    spec["model"]["weights"] = {"file": str(given), "skip": ["out"]}
    path, folder = emitted(spec, tmp_path)
    assert_starts_as_dslc_does(start_of_project(folder, "--seed", 9), path, ["training.seed=9"])
    path, folder = emitted(mlp(data=generated()), tmp_path, "--weights", given)
    start = start_of_project(folder, "--seed", 9)
    assert_starts_as_dslc_does(start, path, ["training.seed=9"], given)


def test_a_seed_says_when_it_cannot_draw_the_weights(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(initializers.BY_NAME, "normal", lambda random, shape: random.random(shape))
    _, folder = emitted(every_initializer(), tmp_path)
    plan, _, weights = start_of_project(folder, "--seed", 9)
    assert "the seed does not change the initial weights" in caplog.text
    assert plan.spec["model"]["weights"]["file"] == str(folder.initial_weights)
    np.testing.assert_equal(weights, start_of_project(folder)[2])


def test_faults_in_the_settings_are_named(tmp_path):
    _, folder = emitted(RELEASE / "specs/phases.json", tmp_path)
    with pytest.raises(DslcError, match="several phases; set each one's"):
        start_of_project(folder, "--steps", 3)
    text = (folder.path / "plan.py").read_text()
    for addition, message in {
        "SETTINGS['model'] = dict(batch=2)": "model.batch was .* emit again",
        "SETTINGS['layers'] = dict(nameless=dict(p=0.5))": "layers has no item 'nameless'",
        "SETTINGS['optimizer'][0]['learning_rat'] = 1": "optimizer.0.learning_rat was unset",
        "del SETTINGS['optimizer'][1]['learning_rate']": "must be a number above 0, and not None",
        "del SETTINGS['optimizer']": "must be a number above 0",
        "SETTINGS['training'] = 3": "plan.py: training",
        "SETTINGS['optimizer'] = None": "plan.py: optimizer",
        "SETTINGS['loss'] = []": "plan.py: loss",
        "SETTINGS['data']['train'] = dict(x=dict(kind='uniform_seeded'))": "data.train must be",
        "SETTINGS = []": "must be a dict",
        "SETTINGS = dict(": "SyntaxError.*line",
    }.items():
        (folder.path / "plan.py").write_text(text + addition)
        with pytest.raises(DslcError, match=message):
            start_of_project(folder)
