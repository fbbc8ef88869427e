"""What the table of cases cannot show: randomness, initial values, masks and units."""

import numpy as np
import pytest

from dslc.ir import Graph, ops
from dslc.nn.network import Mode
from tests.layers.cases import BY_NAME, CASES, Mask
from tests.spec.helpers import formula, linear, model_of, network, run

ONES = np.ones((400, 50), np.float32)


def training(key=1, **options):
    return Mode(True, ops.full((), key, "int32"), **options)


def test_dropout_keeps_the_mean_and_differs_by_step_and_layer():
    layers = [{"kind": "dropout", "p": 0.3, "input": "x"}] * 2
    model = model_of(network(*layers, shape=["batch", 50], outputs=["0", "1"]))
    first, later = run(model, training(1), x=ONES), run(model, training(2), x=ONES)
    assert np.unique(first["0"]) == pytest.approx([0, 1 / 0.7])
    assert first["0"].mean() == pytest.approx(1, abs=0.02)
    for other in (first["1"], later["0"]):
        assert np.mean((first["0"] == 0) & (other == 0)) == pytest.approx(0.09, abs=0.01)
    np.testing.assert_array_equal(run(model, x=ONES)["0"], ONES)


@pytest.mark.parametrize(
    "layer",
    [
        {"kind": "dropout"},
        formula("randn_like(x)"),
        {"kind": "lstm", "hidden_size": 3, "num_layers": 2, "dropout": 0.5},
        {"kind": "transformer_encoder", "num_heads": 2, "dim_feedforward": 5, "dropout": 0.5},
    ],
    ids=lambda layer: layer["kind"],
)
def test_a_rank_draws_its_rows_of_the_whole_batch(layer):
    model = model_of(network(layer, shape=["batch", 5, 4]))
    x = np.random.default_rng(0).normal(size=(7, 5, 4)).astype(np.float32)
    whole = run(model, training(), x=x)["0"]
    part = run(model, training(first_row=ops.full((), 4, "int64")), x=x[4:])["0"]
    np.testing.assert_allclose(part, whole[4:], atol=1e-5)
    assert not np.allclose(whole, run(model, x=x)["0"])


def test_randn_like_is_normal_in_training_and_zero_otherwise():
    model = model_of(network(formula("randn_like(x) - randn_like(x)"), shape=["batch", 50]))
    noise = run(model, training(), x=ONES)["0"] / np.sqrt(2)
    moments = [np.mean(noise**power) for power in (1, 2, 4)]
    assert moments == pytest.approx([0, 1, 3], abs=0.03, rel=0.05)
    assert not run(model, x=ONES)["0"].any()


def test_batch_norm_on_one_row_uses_and_keeps_its_running_statistics():
    found = run(model_of(network({"kind": "batch_norm"})), training(), x=ONES[:1, :4])
    np.testing.assert_allclose(found["0"], 1, rtol=1e-4)
    assert "0.running_var" not in found


def test_batch_norm_adds_up_over_ranks():
    model = model_of(network({"kind": "batch_norm"}))
    x = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
    whole = run(model, training(), x=np.concatenate([x, x]))
    rank = run(model, training(total_rows=6, sum_over_ranks=lambda part: 2 * part), x=x)
    np.testing.assert_allclose(rank["0"], whole["0"][:3], atol=1e-5)
    np.testing.assert_allclose(rank["0.running_var"], whole["0.running_var"], atol=1e-5)


MASKED = [case for case in CASES if isinstance(case.inputs.get("mask"), Mask)]


@pytest.mark.parametrize("case", MASKED, ids=lambda case: case.name)
def test_padding_affects_nothing_else_even_if_it_is_nan(case):
    arrays = case.arrays()
    real = arrays["mask"]
    is_real = real if arrays["x"].ndim == 2 else real[..., None]
    spoilt = {**arrays, "x": np.where(is_real, arrays["x"], np.float32("nan"))}
    clean, found = run(case.model(), **arrays)["y"], run(case.model(), **spoilt)["y"]
    kept = real if clean.ndim == 3 and clean.shape[:2] == real.shape else ...
    assert np.isfinite(clean).all()
    np.testing.assert_array_equal(found[kept], clean[kept])


@pytest.mark.parametrize("case", MASKED, ids=lambda case: case.name)
def test_a_row_of_only_padding_stays_finite(case):
    arrays = {**case.arrays(), "mask": np.zeros((3, 5), bool)}
    assert np.isfinite(run(case.model(), **arrays)["y"]).all()


def test_tokens_serve_as_their_own_mask():
    layers = [
        {"kind": "embedding", "num_embeddings": 4, "embedding_dim": 2},
        {"kind": "mean", "dim": 1, "padding_mask": "x"},
    ]
    model = model_of(
        network(*layers, inputs=[{"name": "x", "shape": ["batch", 3], "dtype": "int32"}])
    )
    found = run(model, x=np.array([[3, 1, 0]], np.int32))
    np.testing.assert_allclose(found["1"], found["0"][:, :2].mean(1))


def test_derivatives_are_in_the_units_of_the_data():
    model = model_of(network(formula("d(x**2, x, 2)")))
    raw = ops.constant(ONES[:3, :4])
    forward = model.forward({"x": (raw - 3) / 10}, Mode(), raw={"x": raw})
    np.testing.assert_allclose(ops.evaluate_constant(forward.outputs["0"]), 2 / 100)


def test_a_derivative_with_respect_to_a_layer_leaves_out_the_paths_around_it():
    same = {"name": "h", "kind": "dropout"}  # which, when predicting, is its input
    found = run(model_of(network(same, formula("d(3 * h + x, h)"))), x=ONES[:3, :4])
    np.testing.assert_array_equal(found["1"], 3)


@pytest.mark.parametrize(
    "layer",
    [
        linear(300),
        {"kind": "conv1d", "out_channels": 300, "kernel_size": 3, "groups": 2},
        {"kind": "gru", "hidden_size": 100},
        {"kind": "transformer_encoder", "num_heads": 2, "dim_feedforward": 300},
    ],
    ids=lambda layer: layer["kind"],
)
def test_parameters_start_as_in_pytorch(layer):
    torch = pytest.importorskip("torch")
    from tests.oracle.model import TorchModel

    torch.manual_seed(0)
    spec = network(layer, shape=["batch", 20, 200])
    ours = model_of(spec).initial_values(0)
    for name, tensor in TorchModel(spec).state_dict().items():
        theirs = tensor.numpy()
        spread = [ours[name].min(), ours[name].max(), ours[name].std()]
        assert spread == pytest.approx([theirs.min(), theirs.max(), theirs.std()], rel=0.15), name


@pytest.mark.parametrize(
    "init",
    [
        "xavier_uniform",
        "xavier_normal",
        "kaiming_uniform",
        "kaiming_normal",
        "orthogonal",
        "uniform",
        "normal",
        "zeros",
        "ones",
    ],
)
def test_init_draws_as_in_pytorch_and_zeroes_the_bias(init):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layer = {"kind": "conv1d", "out_channels": 90, "kernel_size": 5, "init": init}
    ours = model_of(network(layer, shape=["batch", 40, 9])).initial_values(0)
    theirs = getattr(torch.nn.init, f"{init}_")(torch.empty(90, 40, 5)).numpy()
    for power in (2, 4):
        assert np.mean(ours["0.weight"] ** power) == pytest.approx(np.mean(theirs**power), rel=0.1)
    assert not ours["0.bias"].any()


def test_a_blocks_init_reaches_its_matrices_but_not_its_norms():
    inner = [linear(), linear(init="ones"), {"kind": "layer_norm"}]
    layer = {"name": "b", "kind": "block", "block": "b", "init": "zeros"}
    values = model_of(
        network(layer, blocks={"b": {"inputs": ["h"], "layers": inner}})
    ).initial_values(0)
    assert [values[f"b.{index}.weight"].mean() for index in range(3)] == [0, 1, 1]


def test_an_embeddings_padding_starts_at_zero_whatever_its_init():
    layer = {"kind": "embedding", "num_embeddings": 3, "embedding_dim": 1, "padding_idx": 1}
    inputs = [{"name": "x", "shape": ["batch"], "dtype": "int32"}]
    values = model_of(network({**layer, "init": "ones"}, inputs=inputs)).initial_values(0)
    assert values["0.weight"].tolist() == [[1], [0], [1]]


def test_initial_values_depend_on_the_seed_and_the_name_alone():
    alone = model_of(network(linear(4, name="a")))
    second = model_of(network(linear(4, name="b"), linear(4, name="a"))).initial_values(5)
    np.testing.assert_array_equal(alone.initial_values(5)["a.weight"], second["a.weight"])
    assert not np.array_equal(second["b.weight"], second["a.weight"])
    assert not np.array_equal(alone.initial_values(6)["a.weight"], second["a.weight"])


@pytest.mark.parametrize("name", ["lstm", "mamba", "lif", "selective_scan"])
def test_a_scan_is_not_unrolled(name):
    def nodes(steps):
        spec = BY_NAME[name].spec()
        spec["inputs"] = [{**each, "shape": ["batch", steps, 6]} for each in spec["inputs"]]
        model = model_of(spec)
        inputs = {p.name: ops.input(p.name, p.shape_for(3), p.dtype) for p in model.inputs}
        return len(Graph(model.forward(inputs, Mode()).outputs).nodes)

    assert nodes(8) == nodes(1024)
