import random
import re

import numpy as np
import pytest

from dslc.autodiff import gradients
from dslc.ir import Graph, IRError, Node, TensorType, layer_scope, ops
from dslc.ir.interpreter import evaluate
from dslc.ir.text import format_graph, parse_graph
from dslc.ir.verify import verify
from tests.ir.random_graphs import RandomGraph


@pytest.mark.parametrize("seed", range(25))
def test_text_parses_back_to_the_same_graph(seed):
    with layer_scope("a 'layer'\n层"):
        case = RandomGraph(seed)
    graph = Graph({"loss": case.loss, "gradient": gradients(case.loss, case.inputs)[0]})
    text = format_graph(graph)
    parsed = parse_graph(text)
    assert format_graph(parsed) == text
    np.testing.assert_equal(evaluate(parsed, case.values), evaluate(graph, case.values))


def test_a_wrong_type_is_located():
    text = format_graph(Graph({"y": ops.tanh(ops.input("x", [3], "float32"))}))
    with pytest.raises(IRError, match=r"line 3: v1 is float32\[3\]"):
        parse_graph(text.replace("v1: float32[3]", "v1: float32[4]"))


@pytest.mark.parametrize("count", [300, pytest.param(20_000, marks=pytest.mark.slow)])
def test_damaged_text_gives_a_graph_or_a_located_error(count):
    rng = random.Random(0)
    texts = [format_graph(Graph({"y": RandomGraph(s, steps=2).pool[-1]})) for s in range(40)]
    refused = 0
    for _ in range(count):
        tokens = re.findall(r"\w+|\s+|.", rng.choice(texts))
        for _ in range(rng.randint(1, 2)):
            tokens[rng.randrange(len(tokens))] = rng.choice([*tokens, "", "-1", "None", "9" * 30])
        try:
            verify(parse_graph("".join(tokens)))
        except IRError as error:
            assert str(error).startswith("line ")
            refused += 1
    assert 0 < refused < count


def test_the_verifier_refuses_a_stale_type_and_a_state_that_changes_type():
    x = ops.input("x", [3], "float32")
    stale = Node(ops.tanh(x).op, (x,), TensorType((4,), x.dtype), x.origin)
    with pytest.raises(IRError, match="its operands make it"):
        verify(Graph({"y": stale}))
    with pytest.raises(IRError, match="'x' changes"):
        verify(Graph({"x": ops.sum(x)}))
