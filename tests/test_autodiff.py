import numpy as np
import pytest

from dslc.autodiff import gradients
from dslc.ir import Graph, ops
from dslc.ir.interpreter import evaluate
from dslc.ir.primitives.elementwise import FUNCTIONS
from dslc.ir.verify import verify
from tests.ir.random_graphs import RandomGraph


def assert_matches_finite_differences(y, xs, values, seed=0):
    """Compares the derivative of `sum(y)` along a random direction."""
    rng = np.random.default_rng(seed)
    graph = Graph({x.op.name + "'": g for x, g in zip(xs, gradients(y, xs), strict=True)})
    verify(graph)
    direction = {x.op.name: rng.normal(size=x.shape) for x in xs}
    computed = evaluate(graph, values)
    derivative = sum(np.sum(computed[name + "'"] * step) for name, step in direction.items())

    def at(distance):
        moved = {name: values[name] + distance * step for name, step in direction.items()}
        return evaluate(Graph({"y": y}), values | moved)["y"].sum()

    assert derivative == pytest.approx((at(1e-7) - at(-1e-7)) / 2e-7, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("seed", range(120))
def test_gradients_of_random_graphs(seed):
    case = RandomGraph(seed)
    assert_matches_finite_differences(case.loss, case.inputs, case.values)


@pytest.mark.parametrize("seed", range(200, 230))
@pytest.mark.parametrize("order", [2, 3])
def test_higher_derivatives_of_random_graphs(seed, order):
    case = RandomGraph(seed, steps=4)
    y = case.loss
    for _ in range(order - 1):
        y = sum(ops.sum(ops.sin(g)) for g in gradients(y, case.inputs))
    assert_matches_finite_differences(y, case.inputs, case.values)


@pytest.mark.parametrize("name", [n for n, f in FUNCTIONS.items() if f.gradient and n != "where"])
def test_each_elementwise_gradient(name):
    rng = np.random.default_rng(1)
    low = 1.1 if name == "acosh" else 0.1
    xs = [ops.input(f"x{i}", [9], "float64") for i in range(FUNCTIONS[name].arity)]
    values = {x.op.name: rng.uniform(low, low + 0.8, 9) for x in xs}
    assert_matches_finite_differences(ops.apply(name, *xs), xs, values)


def test_product_gradient_is_right_at_zeros():
    x = ops.input("x", [3, 3], "float64")
    values = {"x": np.array([[2.0, 3, 4], [0, 3, 4], [0, 0, 4]])}
    (gradient,) = gradients(ops.reduce("mul", x, 1), [x])
    expected = [[12, 8, 6], [12, 0, 0], [0, 0, 0]]
    np.testing.assert_array_equal(evaluate(Graph({"g": gradient}), values)["g"], expected)


def test_an_equal_twin_of_a_variable_is_not_that_variable():
    x = ops.input("x", [2], "float64")
    variable, twin = ops.tanh(x), ops.tanh(x)
    (gradient,) = gradients(variable * 3 + twin, [variable])
    np.testing.assert_array_equal(evaluate(Graph({"g": gradient}), {"x": np.ones(2)})["g"], [3, 3])


def test_a_custom_gradient_replaces_the_true_one():
    x = ops.input("x", [2], "float64")
    step = ops.custom_gradient(ops.cast(x > 0, x.dtype), [x], lambda g, y, x: [g * x * 2])
    graph = Graph({"y": step, "g": gradients(step, [x])[0]})
    result = evaluate(graph, {"x": np.array([-1.0, 3.0])})
    assert (result["y"].tolist(), result["g"].tolist()) == ([0, 1], [-2, 6])
