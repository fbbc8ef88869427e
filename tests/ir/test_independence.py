import numpy as np
import pytest

from dslc.driver.opening import open_source
from tests.training.support import load, mlp

APART = [
    "x * 2",
    "sum(x, 1)",
    "cumsum(x, 1)",
    "reshape(x, [-1])",
    "transpose(x, 0, 1)",
    "d(sin(x), x)",
]
MIXED = [
    "x - mean(x, 0, keepdim=True)",
    "cumsum(x, 0)",
    "x @ transpose(x, 0, 1)",
    "x[1:]",
    "x / batch",
    "reshape(x, [8, 5])",
]


def formula(text):
    layers = [{"name": "y", "kind": "formula", "formula": text}]
    return mlp(layers=layers, loss=None, optimizer=None, training=None)


@pytest.mark.parametrize("text", APART + MIXED)
def test_rows_are_found_apart_only_where_they_are(text):
    assert (open_source(formula(text)).bind().plan.row_axes is not None) == (text in APART)


@pytest.mark.parametrize("rows", [1, 8, 19])
@pytest.mark.parametrize(
    ("text", "expected"), [("reshape(x, [-1])", np.ravel), ("transpose(x, 0, 1)", np.transpose)]
)
def test_padding_is_cut_off_along_the_axis_of_rows(text, expected, rows):
    x = np.random.default_rng(0).normal(size=(rows, 5))
    np.testing.assert_array_equal(load(formula(text)).predict(x), expected(x))


def test_rows_that_affect_each_other_are_never_padded():
    x = np.random.default_rng(0).normal(size=(3, 5))
    np.testing.assert_allclose(load(formula(MIXED[0])).predict(x), x - x.mean(0))
