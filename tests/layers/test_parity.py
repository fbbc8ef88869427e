"""Every kind against PyTorch, on the interpreter and on the CPU's kernels."""

import pytest

from dslc.backends import get_backend
from dslc.ir.interpreter import evaluate
from dslc.layers.registry import built_in_kinds
from tests.layers.cases import CASES
from tests.layers.parity import assert_same, graph_of, module_of, state_of, torch_results
from tests.targets.languages import use_c

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

# Compiling every case takes minutes. Between them, these use every primitive.
ALWAYS_COMPILED = {
    "batch_norm",
    "conv2d_strided",
    "derivatives",
    "graph_conv",
    "gru",
    "max_pool2d_ceil",
    "multihead_attention",
    "spectral_conv1d",
}


def each(cases, quick=None):
    slow = [pytest.mark.slow]
    return pytest.mark.parametrize(
        "case",
        [
            pytest.param(case, id=case.name, marks=slow if quick and case.name not in quick else [])
            for case in cases
        ],
    )


def compiled(graph, state):
    engine = get_backend("cpu", 1).engine(lambda _: graph)
    engine.prepare("case")
    for name in graph.inputs:
        engine.write(name, state[name])
    return engine.run("case")


def test_the_table_has_every_kind():
    assert {layer["kind"] for case in CASES for layer in case.layers} == set(built_in_kinds())


@each(CASES)
@pytest.mark.parametrize("training", [True, False], ids=["training", "predicting"])
def test_outputs_gradients_and_buffers(case, training):
    model = case.model("float64")
    state = state_of(case, model, "float64")
    found = evaluate(graph_of(model, state, training), state)
    assert_same(found, torch_results(case, model, state, training), 1e-10)


@pytest.fixture
def norms_written_out(monkeypatch):
    """PyTorch's fused norms treat their statistics as constants in the third derivative."""

    def standard(x, axes, eps):
        return (x - x.mean(axes, True)) / (x.var(axes, correction=0, keepdim=True) + eps).sqrt()

    def layer_norm(x, _, weight, bias, eps):
        return standard(x, -1, eps) * weight + bias

    def batch_norm(x, mean, variance, weight, bias, training, momentum, eps):
        fused(x.detach(), mean, variance, None, None, training, momentum, eps)  # the statistics
        return standard(x, (0, 2), eps) * weight[:, None] + bias[:, None]

    fused = torch.nn.functional.batch_norm
    monkeypatch.setattr(torch.nn.functional, "layer_norm", layer_norm)
    monkeypatch.setattr(torch.nn.functional, "batch_norm", batch_norm)


@each([case for case in CASES if case.smooth])
def test_second_and_third_derivatives(case, norms_written_out):
    model = case.model("float64")
    state = state_of(case, model, "float64")
    found = evaluate(graph_of(model, state, order=3), state)
    assert_same(found, torch_results(case, model, state, order=3), 1e-6)


@each(CASES)
def test_a_state_dict_passes_both_ways(case):
    model = case.model()
    state = state_of(case, model, "float32")
    saved = module_of(case, model, state, "float32").state_dict()
    assert saved.keys() == {*(each.name for each in model.parameters), *model.aliases}
    for name, tensor in saved.items():
        ours = state[model.aliases.get(name, name)]
        assert (tensor.numpy().dtype, tensor.numpy().tolist()) == (ours.dtype, ours.tolist())


@each(CASES, quick=ALWAYS_COMPILED)
def test_kernels(case):
    model = case.model()
    state = state_of(case, model, "float32")
    assert_same(compiled(graph_of(model, state), state), torch_results(case, model, state), 1e-4)


@pytest.mark.parametrize("form", ["gcc", pytest.param("clang", marks=pytest.mark.slow)])
@each(CASES, quick={"conv2d_strided", "max_pool2d_ceil"})
def test_kernels_in_c(case, form, monkeypatch):
    use_c(form, monkeypatch)
    test_kernels(case)


@pytest.mark.slow
@each([case for case in CASES if case.smooth])
def test_kernels_of_second_derivatives(case):
    model = case.model("float64")
    state = state_of(case, model, "float64")
    found = compiled(graph_of(model, state, order=2), state)
    assert_same(found, torch_results(case, model, state, order=2), 1e-8)
