import numpy as np
import pytest

from dslc_runtime.training import batches
from dslc_runtime.training.batches import permutations
from tests.training.support import assert_same_bits, load, mlp, regression


@pytest.mark.parametrize("length", [2, 7, 256, 1025])
def test_an_epochs_order_depends_on_the_seed_and_the_epoch_alone(length):
    together = permutations(3, length, 0, 40)
    np.testing.assert_array_equal(np.sort(together), np.tile(np.arange(length), (40, 1)))
    np.testing.assert_array_equal(permutations(3, length, 17, 5), together[17:22])
    assert not np.array_equal(permutations(4, length, 0, 40), together)


def test_every_order_is_as_likely():
    _, counts = np.unique(permutations(0, 4, 0, 24_000), axis=0, return_counts=True)
    assert len(counts) == 24
    assert np.sum((counts - 1000) ** 2 / 1000) < 50  # χ² with 23 degrees, at p = 0.001


@pytest.mark.parametrize("rows", [32, 29])
def test_how_steps_are_cut_into_segments_changes_no_bit(rows, monkeypatch):
    def trained(log_every):
        model = load(mlp(training={"steps": 45, "log_every": log_every}))
        model.fit(train=regression(rows))
        return model.weights

    step_by_step = trained(1)
    monkeypatch.setattr(batches, "ORDERED_AHEAD", 100)
    assert_same_bits(trained(1000), step_by_step)


def test_a_shuffled_epoch_takes_each_row_once():
    """With a rate too small to move anything, an epoch's mean loss is that of all rows."""
    optimizer = {"kind": "sgd", "learning_rate": 1e-300}
    result = load(mlp(optimizer=optimizer, training={"epochs": 3})).fit(train=regression())
    means = [row["loss"] for row in result.history]
    assert means == pytest.approx([result.metrics["train"]["loss"]] * 3, 1e-12)
    assert len({loss for _, loss in result.losses}) == 3
