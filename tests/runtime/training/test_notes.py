"""A model that misses the rare class never gets a bare high `f1`."""

import html

import numpy as np
import pandas as pd
import pytest

from tests.training.support import load, mlp

ROW = np.arange(120)
LOSSES = {"cross_entropy": 2, "bce_with_logits": 1}


def fit(labels, feature=0.5, loss="cross_entropy", out=None, **training):
    spec = mlp(
        batch=60,
        inputs=[{"name": "x", "shape": ["batch", "features"]}],
        layers=[{"kind": "linear", "out_features": LOSSES[loss]}],
        loss={"kind": loss},
        optimizer={"kind": "adam", "learning_rate": 0.3},
        training={"steps": 30, "metrics": ["f1", "macro_f1"], **training},
        data={"columns": {"target": "y"}},
    )
    table = pd.DataFrame({"a": feature + ROW // 60 / 10, "y": labels})
    return load(spec).fit(table, table, out=out).metrics["train"]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("rare", "common"), [("<fraud>", "honest"), (0, 1)])
def test_the_positive_class_is_named_if_it_is_the_common_one(rare, common, loss, caplog, tmp_path):
    scores = fit(np.where(ROW % 10, common, rare), loss=loss, out=tmp_path)
    assert (scores["f1"], scores["macro_f1"]) == pytest.approx((18 / 19, 9 / 19))
    (warning,) = caplog.messages
    assert f"'{common}' as the positive class" in warning and f"'{rare}' scores 0;" in warning
    page = (tmp_path / "report.html").read_text()
    assert warning in html.unescape(page) and "<fraud>" not in page


def test_so_it_is_where_only_early_stopping_watches_f1(caplog):
    fit(np.sign(ROW % 10), metrics=[], early_stopping={"patience": 9, "monitor": "f1"})
    assert "positive class" in caplog.text


def test_the_f1_of_the_rare_class_needs_no_note(caplog):
    assert fit(np.where(ROW % 10, "honest", "theft"))["f1"] == 0
    assert not caplog.messages


def test_nor_does_a_model_that_finds_both(caplog):
    labels = np.sign(ROW % 10)
    assert fit(labels, feature=labels)["macro_f1"] == 1
    assert not caplog.messages


def test_many_flags_in_a_row_are_named_by_their_values(caplog):
    spec = mlp(loss={"kind": "bce_with_logits"}, training={"steps": 60, "metrics": ["f1"]})
    flags = np.sign(ROW % 10).reshape(40, 3)
    load(spec).fit({"x": np.zeros((40, 5)), "target": flags})
    assert "'1' as the positive class" in caplog.text
