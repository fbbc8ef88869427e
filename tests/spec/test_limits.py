"""Past each limit a spec is refused before the work that the limit guards."""

import numpy as np
import pytest

from dslc import DslcError
from dslc.autodiff import gradients
from dslc.driver import memory
from dslc.driver.opening import open_source
from dslc.ir import Graph, ops
from dslc.nn.network import Mode
from dslc.sizes import specialize
from dslc.spec import document
from tests.spec.excesses import EXCESSES, refuse
from tests.spec.helpers import formula, linear, model_of, network, refusal
from tests.training.support import load, save


@pytest.mark.parametrize("name", EXCESSES)
def test_the_command_refuses_in_two_gigabytes(name, tmp_path):
    refuse(name, tmp_path)


def test_a_dict_that_contains_itself():
    spec = network(linear())
    spec["layers"].append(spec)
    assert "the spec is not JSON" in refusal(spec)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (network({"kind": "add", "inputs": ["x"] * 1001}), "layers[0].inputs: lists over 1,000"),
        (network(formula("x" + "+x" * 300)), "nested over 200 deep"),
        (network(formula("-" * 9_000 + "x")), "nested over 200 deep"),
        (network(formula("(" * 4_000 + "x" + ")" * 4_000)), "too many nested parentheses"),
        (network(formula("x * 9**9**9**9")), "is too large"),
        (network(formula("d(sin(x), x, 7)")), "from 1 to 6"),
        (network(formula("d(" * 7 + "sin(x)" + ", x)" * 7)), "from 1 to 6"),
        (network(linear(2 * 10**9)), "the parameter '0.weight' is [2000000000, 4]"),
        (network(linear(), shape=["batch", 10**9, 10**9]), "must have 1 to 2,147,483,647 values"),
        (network({"kind": "lstm", "hidden_size": 1, "num_layers": 10**6}), "must be at most 64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(spec, expected):
    assert expected in refusal(spec)


def test_a_run_opens_although_filling_in_took_its_spec_past_the_limits(tmp_path, monkeypatch):
    spec = save(network(*[linear()] * 20), tmp_path)
    monkeypatch.setattr(document, "MOST_BYTES", spec.stat().st_size)
    monkeypatch.setattr(document, "MOST_MARKS", 80)
    load(spec).save(tmp_path / "run")
    assert "at most" in refusal(tmp_path / "run/spec.json")
    assert len(load(tmp_path / "run").weights) == 40


def test_a_batch_to_predict_must_fit_in_memory(monkeypatch):
    monkeypatch.setattr(memory, "machine_bytes", lambda: 10**6)
    model = load(network(linear(1000), linear()) | {"model": {"name": "m", "batch": 1000}})
    assert len(model.predict(np.zeros((100, 4)))) == 100
    with pytest.raises(DslcError, match="a batch of predictions would take 4"):
        model.predict(np.zeros((1000, 4)))


def test_the_check_of_memory_bounds_a_size_and_does_not_fix_it(monkeypatch):
    monkeypatch.setattr(memory, "machine_bytes", lambda: 10**6)
    model = open_source(network(*[linear(100, activation="tanh")] * 8)).bind()

    def check():
        memory.require_room_for(model.build("predict"), "a batch")

    checked = specialize(check, {"n_rows": 500})  # all nodes together take more than there is
    assert [checked.covers({"n_rows": rows}) for rows in (499, 600, 2000)] == [True, True, False]


def test_the_graph_of_a_thousand_layers_is_ten_times_that_of_a_hundred():
    def nodes(count):
        model = model_of(network(*[linear(4, activation="tanh")] * count))
        (y,) = model.forward({"x": ops.input("x", (3, 4), "float32")}, Mode()).outputs.values()
        found = gradients(y, list(Graph({"y": y}).inputs.values()))
        return len(Graph({str(index): each for index, each in enumerate(found)}).nodes)

    assert nodes(1000) == pytest.approx(10 * nodes(100), rel=0.02)
