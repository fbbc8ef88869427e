import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from dslc.sklearn import Classifier, Regressor

QUICK = {"backend": "reference", "overrides": ["training.epochs=15"]}


@pytest.mark.slow
@parametrize_with_checks([Classifier(), Regressor()])
def test_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


def test_a_frame_of_texts_categories_and_gaps():
    random = np.random.default_rng(0)
    y = random.choice([7, 30, 200], 61)
    words = {7: "cold snow", 30: "mild rain", 200: "hot sun"}
    frame = pd.DataFrame(
        {
            "note": [f"on day {n} there was {words[each]}" for n, each in enumerate(y)],
            "place": random.choice(["north", "south"], 61),
            "wind": np.where(random.random(61) < 0.2, np.nan, random.random(61)),
        },
        index=random.permutation(61),
    )
    before = frame.copy()
    model = pickle.loads(pickle.dumps(Classifier(**QUICK).fit(frame, pd.Series(y))))
    assert model.predict(frame).tolist() == y.tolist()
    np.testing.assert_allclose(model.predict_proba(frame).sum(1), 1, rtol=1e-6)
    pd.testing.assert_frame_equal(frame, before)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[["wind", "place", "note"]])


def test_the_estimator_decides_the_task_and_every_column_counts():
    X = np.stack([np.arange(61), np.zeros(61), np.arange(61) % 2], 1)
    y = np.arange(61) // 20
    assert Regressor(threads=1).fit(X, y).score(X, y) > 0.8


def test_a_faulty_override_is_a_value_error():
    with pytest.raises(ValueError, match="epochs"):
        Regressor(overrides=["training.epochs=-1"]).fit(np.eye(20), np.arange(20))
