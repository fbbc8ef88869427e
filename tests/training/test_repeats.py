"""A repeated block runs as a loop, and gives what its copies give when built one by one."""

from typing import Literal

import numpy as np
import pytest

from dslc import pipeline
from dslc.driver.job import Job
from dslc.driver.opening import open_source
from dslc.ir.repeats import has_repeats
from dslc.ir.text import format_graph, parse_graph
from dslc.kernels.program import Repeat
from dslc.layers import Layer, registry, repeating
from dslc.layers.walk import Walk
from dslc.spec import Model, load_spec
from dslc_runtime.errors import DslcError
from tests.training.support import REFERENCE, UNIFORM, command, load, save

ADAMW = {"kind": "adamw", "learning_rate": 0.02, "weight_decay": 0.1, "eps": 1e-4}


def linear(width=4, **keys):
    return {"kind": "linear", "out_features": width, **keys}


def formula(text, **keys):
    return {"kind": "formula", "formula": text, **keys}


def body(repeat=4, **keys):
    return {"name": "body", "kind": "block", "block": "unit", "repeat": repeat, **keys}


def model(unit, layers=None, shape=(4,), inputs=("h",), blocks=None, **keys):
    return {
        "schema_version": 1,
        "model": {"name": "m", "batch": 5, "dtype": "float64"},
        "inputs": [{"name": "x", "shape": ["batch", *shape]}],
        "blocks": {"unit": {"inputs": list(inputs), "layers": unit}, **(blocks or {})},
        "layers": layers or [linear(name="stem"), body()],
        "loss": {"kind": "mse"},
        "optimizer": ADAMW,
        "training": {"steps": 4},
        "data": {"rows": 13, "train": {"x": UNIFORM, "target": UNIFORM}},
        **keys,
    }


PLAIN = [linear(name="fc", activation="tanh")]
DROPOUT = {"kind": "dropout", "p": 0.2}
RESIDUAL = [DROPOUT, *PLAIN, {"name": "drop", **DROPOUT}, formula("h + drop")]
GATED = [*PLAIN, formula("h + fc * tanh(side)")]
TWO_INPUTS = {"inputs": ["h", "side"]}
CONVOLUTION = {"kind": "conv2d", "out_channels": 8, "kernel_size": 3, "padding": 1}
ENCODER = {"kind": "transformer_encoder", "num_heads": 2, "dim_feedforward": 8, "dropout": 0.1}
BESIDE = [linear(name="side"), body(inputs=["x", "side"])]

# Each with the (first, count) of the loops that its forward pass has.
QUICK = {
    "plain": (model(PLAIN), [(0, 4)]),
    "dropout and clipping": (
        model(RESIDUAL, optimizer={**ADAMW, "clip_grad_norm": 0.05}),
        [(0, 4)],
    ),
    "a first copy that widens": (model(PLAIN, [body()], shape=[3]), [(1, 3)]),
    "a second input": (model(GATED, BESIDE, **TWO_INPUTS), [(0, 4)]),
    "running statistics": (model([{"kind": "batch_norm"}, *PLAIN]), [(0, 4)]),
}
SLOW = {
    "frozen, with a second input that learns": (
        model(GATED, [BESIDE[0], {**BESIDE[1], "trainable": False}], **TWO_INPUTS),
        [(0, 4)],
    ),
    "a loss with a constant gradient": (
        model(PLAIN, loss={"kind": "mean"}, data={"rows": 13, "train": {"x": UNIFORM}}),
        [(0, 4)],
    ),
    "one loop after another": (
        model(
            GATED,
            [body(3, name="side", inputs=["x", "x"]), body(inputs=["x", "side"])],
            optimizer={**ADAMW, "clip_grad_norm": 0.05},
            loss=[{"kind": "mse"}, {"kind": "mse", "prediction": "side"}],
            **TWO_INPUTS,
        ),
        [(0, 3), (0, 4)],
    ),
    "nested": (
        model(
            [body(3, block="inner"), linear()],
            blocks={"inner": {"inputs": ["h"], "layers": RESIDUAL}},
        ),
        [(0, 4)],
    ),
    "shared within a copy": (model([*PLAIN, linear(share="fc")]), [(0, 4)]),
    "shared with another block": (
        model(PLAIN, [body(6), body(3, name="again", share="body")]),
        [(3, 3)],
    ),
    "no gradient from copy to copy": (model([formula("detach(h)"), *PLAIN]), []),
    "no parameters": (model([formula("h")]), [(0, 4)]),
    "noise": (model([*PLAIN, formula("fc + 0.1 * randn_like(fc)")]), [(0, 4)]),
    "derivatives": (model(PLAIN, [body(), formula("d(body, x)")]), []),
    "L-BFGS": (model(PLAIN, optimizer={"kind": "lbfgs", "clip_grad_norm": 5}), [(0, 4)]),
    "recurrent": (model([{"kind": "lstm", "hidden_size": 4}], shape=[3, 4]), [(0, 4)]),
    "transformer": (model([ENCODER], shape=[3, 4]), [(0, 4)]),
    "convolutions": (
        model(
            [CONVOLUTION, {"name": "bn", "kind": "batch_norm"}, formula("relu(h + bn)")],
            [CONVOLUTION, body()],
            shape=[2, 4, 3],
        ),
        [(0, 4)],
    ),
    "names with braces": (model(PLAIN, [linear(), body(name="{copy}'\"\\N{")]), [(0, 4)]),
}
CASES = QUICK | SLOW


def step_of(spec):
    job = Job(open_source(spec))
    return job.graph(job.step_program())


def outcome(spec, backend):
    trained = load(spec, backend=backend)
    trained.fit()
    x = np.random.default_rng(0).normal(size=(3, *spec["inputs"][0]["shape"][1:]))
    return {**trained.weights, "@prediction": trained.predict(x)}


def assert_same_as_unrolled(spec, backend, monkeypatch):
    monkeypatch.setenv("DSLC_CHECKED", "1")
    looped = outcome(spec, backend)
    monkeypatch.setattr(repeating, "FEWEST_IN_A_LOOP", 1000)
    unrolled = outcome(spec, "reference")
    assert list(looped) == list(unrolled)
    for name, expected in unrolled.items():
        np.testing.assert_allclose(looped[name], expected, rtol=1e-8, atol=1e-10, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_which_copies_loop(case):
    spec, expected = CASES[case]
    loops = [x for x in pipeline.compile_graph(step_of(spec)).steps if isinstance(x, Repeat)]
    forward = [x.copies for x in loops if x.origin.stage == "forward"]
    assert [(each.first, each.count) for each in forward] == expected


@pytest.mark.parametrize("case", CASES)
def test_the_interpreter_unrolls_a_loop(case, monkeypatch):
    assert_same_as_unrolled(CASES[case][0], "reference", monkeypatch)


@pytest.mark.parametrize("case", [*QUICK, *(pytest.param(x, marks=pytest.mark.slow) for x in SLOW)])
def test_kernels_in_a_loop(case, monkeypatch):
    assert_same_as_unrolled(CASES[case][0], "cpu", monkeypatch)


@pytest.mark.parametrize(
    ("case", "loops"), [("transformer", True), ("plain", False), ("convolutions", False)]
)
def test_on_ranks_a_block_loops_if_its_gradients_are_worth_a_message(case, loops):
    job = Job(open_source(CASES[case][0]))
    assert has_repeats(job.graph(job.calls(ranks=2)[0])) == loops


def test_more_copies_make_no_more_code():
    few, many = (step_of(model(RESIDUAL, [linear(), body(n)])) for n in (4, 90))
    assert len(few.nodes) == len(many.nodes)
    assert len(pipeline.compile_graph(few).launches) == len(pipeline.compile_graph(many).launches)


def test_a_loop_takes_about_the_memory_and_launches_of_its_copies(monkeypatch):
    spec = model([ENCODER], [linear(), body(12)], shape=[16, 4])
    looped = pipeline.compile_graph(step_of(spec))
    monkeypatch.setattr(repeating, "FEWEST_IN_A_LOOP", 1000)
    unrolled = pipeline.compile_graph(step_of(spec))
    inside = sum(len(x.steps) for x in looped.steps if isinstance(x, Repeat))
    assert len(looped.launches) + 11 * inside <= 1.05 * len(unrolled.launches)
    assert looped.arena_bytes <= 1.1 * unrolled.arena_bytes


def test_a_graph_with_loops_parses_back():
    text = format_graph(step_of(model(RESIDUAL)))
    assert "Carried" in text and format_graph(parse_graph(text)) == text


@pytest.mark.parametrize("case", CASES)
def test_copies_are_listed_as_if_each_were_built(case, monkeypatch):
    def listed():
        found = Model(load_spec(CASES[case][0]))
        shapes = [(name, x.shape) for name, x in found.values.items()]
        starts = [(name, x.tobytes()) for name, x in found.initial_values(3).items()]
        return found.parameters, found.aliases, found.summary(7), found.implied(), shapes, starts

    abridged = listed()
    monkeypatch.setattr(Walk, "_is_built_in", lambda *_: False)
    assert abridged == listed()


@pytest.mark.parametrize("order", [1, -1])
def test_a_name_that_a_late_copy_has_too_is_refused(order):
    layers = [linear(name="body.4.fc"), body(6)][::order]
    with pytest.raises(DslcError, match=r"also has a parameter 'body\.4\.fc\.weight'"):
        Model(load_spec(model(PLAIN, layers)))


def test_a_trace_has_every_copy(tmp_path):
    spec = save(model(PLAIN), tmp_path)
    command("--run", spec, "--trace", tmp_path / "traced", *REFERENCE).succeeded()
    trained = load(spec)
    trained.fit()
    weights = trained.weights
    before, after = (np.load(tmp_path / f"traced/body.{copy}.fc.npy") for copy in (1, 2))
    expected = np.tanh(before @ weights["body.2.fc.weight"].T + weights["body.2.fc.bias"])
    np.testing.assert_allclose(after, expected, rtol=1e-12)


def test_a_profile_names_every_copy(tmp_path):
    spec = save(model(PLAIN, [body()], shape=[3]), tmp_path)
    kernels = command("--run", spec, "--profile", "--threads", 1, "--json").json()["profile"]
    named = {layer for each in kernels for layer in each["layers"] if layer.startswith("body.")}
    assert named == {f"body.{copy}.fc" for copy in range(4)}


class TimesDepth(Layer):
    kind: Literal["times_depth"]

    def build(self, scope, x):
        return x * (1 + int(scope.layer.split(".")[1]))


def test_a_layer_of_another_package_is_built_for_every_copy(monkeypatch):
    known = registry.layer_class
    monkeypatch.setattr(
        registry, "layer_class", lambda kind: TimesDepth if kind == "times_depth" else known(kind)
    )
    spec = model([{"kind": "times_depth"}], [body()])
    assert load(spec).predict(np.ones((1, 4))).tolist() == [[24] * 4]
