"""From the same weights and batches, training takes the steps that PyTorch takes."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.optim import lr_scheduler

from tests.oracle.model import TorchModel
from tests.training.support import BACKENDS, classification, load, mlp, regression

STEPS = 20
EPOCH = 4  # steps: 29 rows in batches of 8, so that each epoch ends with a short one


def doubles(*values):
    return torch.tensor(values, dtype=torch.float64)


def binary():
    data = regression()
    return {**data, "target": (data["target"] > 0).astype(np.float64)}


def mse(values, batch):
    return F.mse_loss(values["out"], batch["target"])


def sgd(parameters):
    return torch.optim.SGD(parameters, 0.1)


def steps_of(optimizer, count=STEPS, each_step=None, each_epoch=None, clip=None):
    """A phase in PyTorch. `each_step` and `each_epoch` make the schedulers that step then."""

    def phase(model, loss_of, batches):
        stepper = optimizer([p for p in model.parameters() if p.requires_grad])
        by_step, by_epoch = (make and make(stepper) for make in (each_step, each_epoch))
        epoch = []
        for step, batch in enumerate(itertools.islice(batches, count), 1):

            def closure(batch=batch):
                stepper.zero_grad()
                loss = loss_of(model.values(batch["x"]), batch)
                loss.backward()
                if clip:
                    torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
                return loss

            loss = stepper.step(closure).item()
            epoch += [loss] * len(batch["x"])
            yield loss
            if by_step:
                by_step.step()
            if by_epoch and step % EPOCH == 0:
                plateau = isinstance(by_epoch, lr_scheduler.ReduceLROnPlateau)
                by_epoch.step(*[np.mean(epoch)] * plateau)
                epoch = []

    return phase


def assert_matches(spec, data, loss_of, phases, backend="reference", tolerance=1e-7):
    ours = load(spec, backend=backend)
    theirs = TorchModel(spec)
    theirs.load_state_dict({name: torch.tensor(x) for name, x in ours.weights.items()})
    dtype = getattr(torch, spec["model"]["dtype"])
    tensors = {name: torch.tensor(x) for name, x in data.items()}
    tensors = {name: x.to(dtype) if x.is_floating_point() else x for name, x in tensors.items()}
    rows = len(data["x"])
    size = rows if spec["model"]["batch"] == "all" else spec["model"]["batch"]
    batches = itertools.cycle(
        {name: x[start : start + size] for name, x in tensors.items()}
        for start in range(0, rows, size)
    )

    expected = [loss for phase in phases for loss in phase(theirs, loss_of, batches)]
    result = ours.fit(train=data)
    assert [step for step, _ in result.losses] == list(range(len(expected)))
    np.testing.assert_allclose([x for _, x in result.losses], expected, tolerance, tolerance)
    for name, values in theirs.state_dict().items():
        np.testing.assert_allclose(ours.weights[name], values, tolerance, tolerance, err_msg=name)
    with torch.no_grad():
        whole = loss_of(theirs.eval().values(tensors["x"]), tensors).item()
    assert result.metrics["train"]["loss"] == pytest.approx(whole, tolerance, tolerance)


LOSSES = {
    "mse": ({"kind": "mse"}, regression, F.mse_loss),
    "l1": ({"kind": "l1"}, regression, F.l1_loss),
    "huber": (
        {"kind": "huber", "delta": 0.4},
        regression,
        lambda y, t: F.huber_loss(y, t, delta=0.4),
    ),
    "quantile": (
        {"kind": "quantile", "quantile": 0.2},
        regression,
        lambda y, t: torch.maximum(0.2 * (t - y), 0.8 * (y - t)).mean(),
    ),
    "bce": ({"kind": "bce_with_logits"}, binary, F.binary_cross_entropy_with_logits),
    "bce with pos_weight": (
        {"kind": "bce_with_logits", "pos_weight": [1, 2, 3]},
        binary,
        lambda y, t: F.binary_cross_entropy_with_logits(y, t, pos_weight=doubles(1, 2, 3)),
    ),
    "cross_entropy": ({"kind": "cross_entropy"}, classification, F.cross_entropy),
    "cross_entropy smoothed and weighted": (
        {"kind": "cross_entropy", "label_smoothing": 0.2, "class_weight": [1, 0.5, 3]},
        classification,
        lambda y, t: F.cross_entropy(y, t, doubles(1, 0.5, 3), label_smoothing=0.2),
    ),
    "squared_hinge": (
        {"kind": "squared_hinge", "margin": 1.5},
        classification,
        lambda y, t: F.relu(1 - (2 * F.one_hot(t, 3) - 1) * y / 1.5).square().sum(-1).mean(),
    ),
    "mean": ({"kind": "mean", "weight": -0.5}, regression, lambda y, t: -0.5 * y.mean()),
    "a number": ({"kind": "mse", "target": 2}, regression, lambda y, t: ((y - 2) ** 2).mean()),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", LOSSES)
def test_loss(name, backend):
    loss, make_data, function = LOSSES[name]
    data = make_data()
    if name in ("mean", "a number"):
        del data["target"]

    def loss_of(values, batch):
        return function(values["out"], batch.get("target"))

    assert_matches(mlp(loss=loss), data, loss_of, [steps_of(sgd)], backend)


OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"betas": [0.7, 0.8], "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 2.0}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("kind", "options"), OPTIMIZERS, ids=str)
def test_optimizer_with_its_default_rate(kind, options, backend):
    spec = mlp(optimizer={"kind": kind.lower(), **options})
    phase = steps_of(lambda parameters: getattr(torch.optim, kind)(parameters, **options))
    assert_matches(spec, regression(), mse, [phase], backend)


def test_float32_on_compiled_kernels():
    assert_matches(mlp(dtype="float32"), regression(), mse, [steps_of(sgd)], "cpu", 1e-4)


def warm_then_cosine(optimizer):
    warm = lr_scheduler.LinearLR(optimizer, 1 / 5, total_iters=4)
    cosine = lr_scheduler.CosineAnnealingLR(optimizer, STEPS - 5)
    return lr_scheduler.SequentialLR(optimizer, [warm, cosine], [5])


PLATEAU = {"factor": 0.5, "patience": 0, "threshold": 0.4, "cooldown": 1, "min_lr": 0.03}
SCHEDULES = [
    ({"kind": "cosine"}, {"each_step": lambda o: lr_scheduler.CosineAnnealingLR(o, STEPS)}),
    ({"kind": "cosine", "warmup_steps": 5}, {"each_step": warm_then_cosine}),
    ({"kind": "step", "step_size": 2}, {"each_epoch": lambda o: lr_scheduler.StepLR(o, 2)}),
    (
        {"kind": "exponential", "gamma": 0.6},
        {"each_epoch": lambda o: lr_scheduler.ExponentialLR(o, 0.6)},
    ),
    (
        {"kind": "plateau", **PLATEAU},
        {"each_epoch": lambda o: lr_scheduler.ReduceLROnPlateau(o, **PLATEAU)},
    ),
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("schedule", "theirs"), SCHEDULES, ids=lambda x: x.get("kind", ""))
def test_schedule(schedule, theirs, backend):
    spec = mlp(optimizer={"kind": "sgd", "learning_rate": 0.1, "schedule": schedule})
    assert_matches(spec, regression(), mse, [steps_of(sgd, **theirs)], backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_clipping(backend):
    spec = mlp(optimizer={"kind": "sgd", "learning_rate": 0.1, "clip_grad_norm": 0.6})
    assert_matches(spec, regression(), mse, [steps_of(sgd, clip=0.6)], backend)


def lbfgs(rate=1.0):
    settings = {"max_iter": 1, "max_eval": 26, "tolerance_grad": 0, "tolerance_change": 0}
    return lambda parameters: torch.optim.LBFGS(
        parameters, rate, history_size=6, line_search_fn="strong_wolfe", **settings
    )


@pytest.mark.parametrize(("batch", "rate"), [("all", 1.0), ("all", 30.0), ("all", 0.01), (8, 1.0)])
def test_lbfgs(batch, rate):
    """A rate far from 1 makes the line search zoom in, or reach out."""
    spec = mlp(batch=batch, optimizer={"kind": "lbfgs", "history_size": 6, "learning_rate": rate})
    assert_matches(spec, regression(), mse, [steps_of(lbfgs(rate))])


@pytest.mark.parametrize(("schedule", "theirs"), SCHEDULES, ids=lambda x: x.get("kind", ""))
def test_lbfgs_with_a_schedule(schedule, theirs):
    options = {"history_size": 6, "learning_rate": 0.1, "schedule": schedule}
    spec = mlp(optimizer={"kind": "lbfgs", **options})
    assert_matches(spec, regression(), mse, [steps_of(lbfgs(0.1), **theirs)])


@pytest.mark.parametrize("backend", BACKENDS)
def test_lbfgs_on_all_rows_with_clipping_and_a_schedule(backend):
    schedule, theirs = SCHEDULES[0]
    options = {"history_size": 6, "clip_grad_norm": 0.2, "schedule": schedule}
    spec = mlp(batch="all", optimizer={"kind": "lbfgs", **options})
    assert_matches(spec, regression(), mse, [steps_of(lbfgs(), clip=0.2, **theirs)], backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_phase_starts_its_own_state_and_schedule(backend):
    optimizers = [
        {"kind": "adam", "steps": 6},
        {"kind": "lbfgs", "history_size": 6, "steps": 5},
        {"kind": "adam", "learning_rate": 0.01, "steps": 7, "schedule": {"kind": "cosine"}},
    ]
    spec = mlp(optimizer=optimizers, training={"shuffle": False, "log_every": 1})
    phases = [
        steps_of(torch.optim.Adam, 6),
        steps_of(lbfgs(), 5),
        steps_of(
            lambda p: torch.optim.Adam(p, 0.01), 7, lambda o: lr_scheduler.CosineAnnealingLR(o, 7)
        ),
    ]
    assert_matches(spec, regression(), mse, phases, backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_list_of_terms_with_a_mask(backend):
    data = {**classification(), "known": np.arange(29) % 3 > 0}
    terms = [
        {"kind": "cross_entropy", "mask": "known", "class_weight": [1, 2, 3]},
        {"kind": "l1", "prediction": "back", "target": "x", "weight": 0.3},
        {"kind": "mse", "prediction": "back", "target": 0, "mask": "known"},
    ]
    spec = mlp(loss=terms, outputs=["out"])
    spec["layers"].append({"name": "back", "kind": "linear", "input": "hidden", "out_features": 5})

    def loss_of(values, batch):
        known = batch["known"]
        return (
            F.cross_entropy(values["out"][known], batch["target"][known], doubles(1, 2, 3))
            + 0.3 * F.l1_loss(values["back"], batch["x"])
            + values["back"][known].square().mean()
        )

    assert_matches(spec, data, loss_of, [steps_of(sgd)], backend)


def test_a_layer_as_the_probabilities_of_classes():
    spec = mlp(loss={"kind": "cross_entropy", "target": "teacher"}, outputs=["out"])
    teacher = {"name": "teacher", "kind": "linear", "input": "x", "out_features": 3}
    spec["layers"].append({**teacher, "activation": "softmax"})

    def loss_of(values, batch):
        return F.cross_entropy(values["out"], values["teacher"])

    assert_matches(spec, {"x": regression()["x"]}, loss_of, [steps_of(sgd)])


@pytest.mark.parametrize("backend", BACKENDS)
def test_running_statistics_and_frozen_shared_and_unused_layers(backend):
    between = [
        {"name": "norm", "kind": "batch_norm"},
        {"name": "frozen", "kind": "linear", "out_features": 7, "trainable": False},
        {"name": "twice", "kind": "linear", "out_features": 7, "activation": "tanh"},
        {"name": "again", "kind": "linear", "out_features": 7, "share": "twice"},
    ]
    optimizer = {"kind": "sgd", "learning_rate": 0.1, "weight_decay": 0.1}
    spec = mlp(between=between, optimizer=optimizer, outputs=["out"])
    spec["layers"].append({"name": "unused", "kind": "linear", "out_features": 2})
    phase = steps_of(lambda parameters: torch.optim.SGD(parameters, 0.1, weight_decay=0.1))
    assert_matches(spec, regression(), mse, [phase], backend)


def test_the_gradient_of_bce_at_a_logit_of_zero():
    spec = mlp(loss={"kind": "bce_with_logits"})
    spec["layers"][-1]["init"] = "zeros"

    def loss_of(values, batch):
        return F.binary_cross_entropy_with_logits(values["out"], batch["target"])

    assert_matches(spec, binary(), loss_of, [steps_of(sgd)])
