import numpy as np
import pytest

from dslc_runtime.data import Settings
from dslc_runtime.data.cutting import cut
from dslc_runtime.errors import DslcError


@pytest.mark.parametrize("seed", range(30))
def test_every_row_is_in_one_split_and_classes_keep_their_shares(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(3, 200, random.integers(1, 8))
    classes = np.repeat(np.arange(len(sizes)), sizes)
    shares = {"validation": random.uniform(0.05, 0.3), "test": random.uniform(0.05, 0.3)}
    splits = cut(np.arange(len(classes)), Settings(**shares, split_seed=seed), classes=classes)
    assert sorted(np.concatenate(list(splits.values()))) == list(range(len(classes)))
    for name, rows in splits.items():
        counts = np.bincount(classes[rows], minlength=len(sizes))
        assert counts.min() >= 1
        if name in shares:
            np.testing.assert_allclose(counts, sizes * shares[name], atol=1.0001)


def test_the_test_rows_depend_on_the_split_seed_alone():
    def test_rows(**settings):
        return cut(np.arange(100), Settings(test=0.2, **settings))["test"].tolist()

    assert len(test_rows()) == 20
    assert test_rows() == test_rows(validation=0.3) != test_rows(split_seed=1)


def test_groups_stay_whole():
    groups = np.random.default_rng(0).integers(0, 40, 1000)
    splits = cut(np.arange(1000), Settings(validation=0.1, test=0.2), groups=groups)
    assert sum(len(set(groups[rows])) for rows in splits.values()) == 40
    np.testing.assert_allclose(
        [len(splits["validation"]), len(splits["test"])], [100, 200], atol=30
    )


def test_the_latest_rows_are_the_test_rows_and_equal_times_stay_together():
    times = np.array([4, 0, 3, 1, 2, 4, 0, 3, 1, 2], float)
    splits = cut(np.arange(10), Settings(validation=0.15, test=0.25), times=times)
    found = {name: sorted(set(times[rows])) for name, rows in splits.items()}
    assert found == {"train": [0, 1, 2], "validation": [3], "test": [4]}


def test_too_few_rows_are_refused():
    with pytest.raises(DslcError, match="leaves none for `validation`"):
        cut(np.arange(2), Settings(validation=0.2, test=0.2))
