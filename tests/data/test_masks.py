"""What a loss's mask leaves out may be a gap."""

import numpy as np
import pandas as pd
import pytest

from dslc_runtime.errors import DslcError
from tests.data.helpers import small_spec
from tests.training.support import load

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 2))
Y = X * [3, 50] + [0, 100]
KNOWN = RANDOM.random((40, 2)) > 0.3


def as_arrays(y, known):
    return {"x": X, "target": y, "known": known}, {"target_transform": "standard"}


def as_table(y, known):
    table = pd.DataFrame(np.hstack([X, y, known]), columns=list("abcdef"))
    return table, {"columns": {"target": ["c", "d"], "known": ["e", "f"]}}


def fitted(rows, data, width=2, loss="mse", metrics=("mae", "r2")):
    spec = small_spec(width=width, steps=5, loss={"kind": loss, "mask": "known"}, data=data)
    spec["training"]["metrics"] = list(metrics)
    model = load(spec)
    return model, model.fit(rows).metrics["train"]


@pytest.mark.parametrize("form", [as_arrays, as_table])
def test_a_masked_value_counts_for_nothing(form, caplog):
    rows, data = form(np.where(KNOWN, Y, np.nan), KNOWN)
    model, metrics = fitted(rows, data)
    assert not caplog.text
    errors = np.abs(model.predict(X if form is as_arrays else rows) - Y)
    assert metrics["mae"] == pytest.approx(errors[KNOWN].mean(), rel=1e-4)
    for number in (0, 1e6):
        assert fitted(*form(np.where(KNOWN, Y, number), KNOWN))[1] == pytest.approx(metrics)


def test_a_masked_class_may_be_a_gap(caplog):
    table = pd.DataFrame({"a": X[:, 0], "target": np.where(X[:, 0] > 0, "up", "down")})
    table["known"] = KNOWN[:, 0]
    gapped = table.assign(target=table["target"].where(table["known"]))
    one, other = (fitted(x, {}, 2, "cross_entropy", ["accuracy"])[1] for x in (table, gapped))
    assert one == pytest.approx(other)
    assert not caplog.text


def test_a_gap_that_counts_is_still_reported(caplog):
    y = np.where(KNOWN, Y, np.nan)
    y[np.flatnonzero(KNOWN[:, 0])[0], 0] = np.nan
    with pytest.raises(DslcError, match="holds nan"):
        fitted(*as_arrays(y, KNOWN))
    fitted(*as_table(y, KNOWN))
    assert "1 row has no target" in caplog.text
