"""Tallies, fed in uneven parts and merged, against the definitions written out."""

import math
import tracemalloc

import numpy as np
import pytest
import torch

from dslc_runtime.training.metrics import ClassTally, ValueTally


def tallied(make, predicted, actual):
    one, other = make(), make()
    for tally, part in ((one, slice(7)), (other, slice(7, 7)), (other, slice(7, 30))):
        tally.add(predicted[part], actual[part])
    one.add(predicted[30:], actual[30:])
    one.merge(other)
    return one


def f1(chosen, actual, label):
    hits = np.sum((chosen == label) & (actual == label))
    precision, recall = hits / np.sum(chosen == label), hits / np.sum(actual == label)
    return 2 * precision * recall / (precision + recall)


def area(scores, positive):
    gaps = np.round(scores[positive][:, None] - scores[~positive], 12)
    return np.mean((gaps > 0) + 0.5 * (gaps == 0))


@pytest.mark.parametrize("classes", [2, 4])
def test_class_metrics(classes):
    random = np.random.default_rng(classes)
    actual = random.integers(classes, size=90)
    logits = random.normal(size=(90, classes)) + np.eye(classes)[actual]
    logits[40:50] = logits[0]  # ties
    tally = tallied(lambda: ClassTally(classes, ranks=True), logits, actual)

    chosen, chances = logits.argmax(1), torch.tensor(logits).softmax(1).numpy()
    labels = [1] if classes == 2 else range(classes)
    nll = torch.nn.functional.cross_entropy(torch.tensor(logits), torch.tensor(actual))
    expected = {
        "accuracy": np.mean(chosen == actual),
        "f1": np.mean([f1(chosen, actual, label) for label in labels]),
        "macro_f1": np.mean([f1(chosen, actual, label) for label in range(classes)]),
        "roc_auc": np.mean([area(chances[:, label], actual == label) for label in labels]),
        "perplexity": nll.exp().item(),
    }
    assert {name: tally.score(name) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_value_metrics(offset):
    random = np.random.default_rng(0)
    actual = random.normal(size=(90, 3)) * [1, 2, 3] + [offset, 5, -5]
    predicted = actual + random.normal(size=(90, 3))
    tally, error = tallied(ValueTally, predicted, actual), predicted - actual
    expected = {
        "mae": np.abs(error).mean(),
        "rmse": np.sqrt(np.mean(error**2)),
        "r2": 1 - np.sum(error**2) / np.sum((actual - actual.mean(0)) ** 2),
        "relative_l2": np.linalg.norm(error) / np.linalg.norm(actual),
    }
    assert {name: tally.score(name) for name in expected} == pytest.approx(expected)


def test_undefined_metrics_are_nan():
    one_class = tallied(lambda: ClassTally(2, ranks=True), np.ones((40, 2)), np.ones(40, int))
    assert math.isnan(one_class.score("roc_auc"))
    assert math.isnan(tallied(ValueTally, np.ones((40, 1)), np.ones((40, 1))).score("r2"))


def test_many_logits_are_scored_a_few_rows_at_a_time():
    random = np.random.default_rng(0)
    logits, actual = (
        random.normal(size=(701, 5003)).astype(np.float32),
        random.integers(9, size=701),
    )
    logits[::3, :9] += 9
    tally = ClassTally(logits.shape[1], ranks=False)
    tracemalloc.start()
    tally.add(logits, actual)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    losses = np.logaddexp.reduce(logits.astype(float), axis=1) - logits[np.arange(701), actual]
    assert tally.score("perplexity") == pytest.approx(np.exp(losses.mean()))
    assert tally.score("accuracy") == np.mean(logits.argmax(axis=1) == actual)
    assert peak < logits.nbytes
