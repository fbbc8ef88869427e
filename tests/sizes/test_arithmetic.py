"""Symbolic sizes against Python's own integers."""

import itertools
import operator
import pickle
import random

import numpy as np
import pytest

from dslc import sizes
from dslc.ir import Graph, ops
from dslc.ir.text import format_graph, parse_graph

A, B = sizes.symbol("a", 8), sizes.symbol("b", 8)
VALUES = [{"a": a, "b": b} for a, b in itertools.product([1, 2, 3, 4, 7, 16, 33], repeat=2)]


def random_size(rng, depth=3):
    """A size, and a function that computes it from plain numbers."""
    if depth == 0 or rng.random() < 0.15:
        number = rng.randint(-3, 9)
        return rng.choice([(A, lambda a, b: a), (B, lambda a, b: b), (number, lambda a, b: number)])
    (x, f), (y, g) = random_size(rng, depth - 1), random_size(rng, depth - 1)
    if rng.random() < 0.35:
        sign, by = rng.choice([operator.floordiv, operator.mod]), rng.randint(1, 6)
        return sign(x, by), lambda a, b: sign(f(a, b), by)
    ours, plain = rng.choice(
        [(sign, sign) for sign in (operator.add, operator.sub, operator.mul)]
        + [(sizes.minimum, min), (sizes.maximum, max)]
    )
    return ours(x, y), lambda a, b: plain(f(a, b), g(a, b))


@pytest.mark.parametrize("seed", range(8))
def test_values_source_and_proofs(seed):
    rng = random.Random(seed)
    for _ in range(60):
        size, compute = random_size(rng)
        expected = [compute(**values) for values in VALUES]
        assert [sizes.value_of(size, values) for values in VALUES] == expected
        assert [eval(str(size), dict(values)) for values in VALUES] == expected
        assert not sizes.at_most(0, size) or min(expected) >= 0
        assert not sizes.below(size, 0) or max(expected) < 0
        assert pickle.loads(pickle.dumps(size)) == size


def test_windows_are_proved_to_stay_inside():
    places = (A - 3) // 2 + 1
    assert sizes.below((places - 1) * 2 + 2, A)
    assert not sizes.below((places - 1) * 2 + 3, A)


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_slices_follow_python(step):
    bounds = [None, 0, 1, 3, -1, -4, 2**63 - 1, -(2**63)]
    for start, stop in itertools.product(bounds, repeat=2):
        view = ops.input("x", [A], "int32")[start:stop:step]
        (index,) = getattr(view.op, "index", [None])
        for a in range(1, 7):
            expected = range(a)[start:stop:step]
            assert sizes.value_of(view.shape[0], {"a": a}) == len(expected)
            assert not (index and expected) or sizes.value_of(index.offset, {"a": a}) == expected[0]


def built(function, **in_hand):
    return sizes.specialize(lambda: function(*(sizes.named(name, 8) for name in in_hand)), in_hand)


def test_a_comparison_guards_what_is_built():
    variant = built(lambda a: "long" if a > 4 else "short", a=9)
    assert variant.value == "long"
    assert [variant.covers({"a": a}) for a in (4, 5, 100)] == [False, True, True]


@pytest.mark.parametrize(
    "use", [lambda n: len(range(n)), lambda n: np.zeros(n).size, lambda n: np.sqrt(n) ** 2]
)
def test_a_size_that_is_needed_as_a_number_is_fixed_and_no_other(use):
    variant = built(lambda a, b: (a, use(b)), a=3, b=4)
    assert isinstance(variant.value[0], sizes.Symbolic) and variant.value[1] == 4
    assert variant.covers({"a": 50, "b": 4}) and not variant.covers({"a": 3, "b": 5})


def test_equality_is_exact_in_a_plug_in():
    assert built(lambda a: a == 4, a=4).value
    variant = built(lambda a: a == 4, a=5)
    assert not variant.value and variant.covers({"a": 6}) and not variant.covers({"a": 4})


def test_sizes_that_must_be_equal_become_one_symbol():
    def add(a, b):
        return (ops.input("x", [a], "float32") + ops.input("y", [b], "float32")).shape

    variant = built(add, a=5, b=5)
    assert variant.covers({"a": 9, "b": 9}) and not variant.covers({"a": 5, "b": 9})
    with pytest.raises(Exception, match=r"\[5\] and \[6\]"):
        built(add, a=5, b=6)


def test_the_text_form_keeps_symbols():
    x = ops.input("x", [A, B], "float32")
    text = format_graph(Graph({"y": ops.mean(ops.reshape(x[:, -3::2], [-1])[::-1])}))
    assert format_graph(parse_graph(text)) == text
