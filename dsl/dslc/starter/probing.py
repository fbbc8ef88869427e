"""Whether a table's texts or its other columns say more of the target, by a quick trial of each."""

import numpy as np

from dslc_runtime.data import Dataset
from dslc_runtime.data.request import TARGET
from dslc_runtime.engine import Array

_ROWS = 800
_PENALTIES = (0.1, 1.0)
_FARTHEST = 3  # that a scaled number counts as


def texts_lead(dataset: Dataset) -> bool:
    """The dataset has an input `x`, and for each text, its indices and `<name>_weights`."""
    train, target = dataset.splits["train"], dataset.preprocessing.target
    rows = np.random.RandomState(0).permutation(train.rows)[:_ROWS]
    seen = {name: entry.seen(entry.take(rows)) for name, entry in train.entries.items()}
    y = seen[TARGET].reshape(len(rows), 1).astype(np.float64)
    if target and target.kind == "classes":
        y = (y == np.unique(y)).astype(np.float64)
    texts = [each.name for each in dataset.request.inputs if each.vocabulary]
    of_texts = np.sum([_shared_weight(seen[x], seen[f"{x}_weights"]) for x in texts], 0)
    return _held_out_error(of_texts, y) < _held_out_error(_nearness(seen["x"]), y)


def _shared_weight(indices: Array, weights: Array) -> Array:
    """The product of each pair of bags. An n-gram of just one bag counts only towards its own."""
    is_shared = np.bincount(indices.ravel()) > 1
    dense = np.zeros((len(indices), is_shared.sum() + 1), weights.dtype)
    np.put_along_axis(dense, (is_shared.cumsum() * is_shared)[indices], weights, 1)
    products: Array = dense[:, 1:] @ dense[:, 1:].T
    np.fill_diagonal(products, np.square(weights).sum(1))
    return products


def _nearness(x: Array) -> Array:
    """A Gaussian kernel, as wide as the rows are apart."""
    x = x.clip(-_FARTHEST, _FARTHEST).astype(np.float64)
    squares = np.square(x).sum(1)
    distances = squares + squares[:, None] - 2 * x @ x.T
    return np.asarray(np.exp(-distances / max(distances.mean(), 1e-9)))


def _held_out_error(kernel: Array, y: Array) -> float:
    """Of kernel ridge regression, on each row when fitted to the others."""
    errors = []
    for penalty in _PENALTIES:
        inverse = np.linalg.inv(kernel + 1 + penalty * np.eye(len(y)))  # the 1 is for a bias
        errors.append(float(np.square(inverse @ y / np.diag(inverse)[:, None]).sum()))
    return min(errors)
