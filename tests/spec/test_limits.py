"""Past each limit a spec is refused before the work that the limit guards."""

import pytest

from dslc.autodiff import gradients
from dslc.ir import Graph, ops
from dslc.nn.network import Mode
from tests.spec.helpers import formula, linear, model_of, network, refusal


def use(block, **options):
    return {"kind": "block", "block": block, **options}


def block(*layers):
    return {"inputs": ["h"], "layers": list(layers)}


def test_the_size_of_a_file(tmp_path):
    (tmp_path / "spec.json").write_bytes(b" " * (8 * 2**20 + 1))
    assert "at most 8 MiB" in refusal(tmp_path / "spec.json")


@pytest.mark.parametrize("depth", [33, 1_000_000])
def test_nesting(tmp_path, depth):
    (tmp_path / "spec.json").write_text("[" * depth + "]" * depth)
    assert "nested more than 32 levels" in refusal(tmp_path / "spec.json")


def test_a_dict_that_contains_itself():
    spec = network(linear())
    spec["layers"].append(spec)
    assert "the spec is not JSON" in refusal(spec)


DOUBLING = {f"b{n}": block(use(f"b{n + 1}"), use(f"b{n + 1}")) for n in range(14)}
CHAIN = {f"b{n}": block(use(f"b{n + 1}")) for n in range(20)}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (network(*[{"kind": "relu"}] * 10_001), "over 10,000 layers"),
        (network(use("b", repeat=2 * 10**9), blocks={"b": block(linear())}), "over 10,000 layers"),
        (network(use("b0"), blocks={**DOUBLING, "b14": block(linear())}), "over 10,000 layers"),
        (network(use("b0"), blocks={**CHAIN, "b20": block(linear())}), "nest over 16 deep"),
        (network(use("a"), blocks={"a": block(use("b")), "b": block(use("a"))}), "a → b → a"),
        (network(formula("x" + " " * 10_000)), "at most 10000 characters"),
        (network(formula("x" + "+x" * 300)), "nested over 200 deep"),
        (network(formula("x" + "+x" * 4_000)), "nested over 200 deep"),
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


def test_the_graph_of_a_thousand_layers_is_ten_times_that_of_a_hundred():
    def nodes(count):
        model = model_of(network(*[linear(4, activation="tanh")] * count))
        (y,) = model.forward({"x": ops.input("x", (3, 4), "float32")}, Mode()).outputs.values()
        found = gradients(y, list(Graph({"y": y}).inputs.values()))
        return len(Graph({str(index): each for index, each in enumerate(found)}).nodes)

    assert nodes(1000) == pytest.approx(10 * nodes(100), rel=0.02)
