import csv
import importlib.metadata
import json
import os
import pty
import subprocess
import sys

import jsonschema
import numpy as np
import pytest
from safetensors.numpy import save_file

from dslc.driver import memory
from dslc.ir.text import parse_graph
from tests.training.support import (
    COMMAND,
    REFERENCE,
    TESTDATA,
    assert_same_bits,
    command,
    generated,
    load,
    mlp,
    process,
    regression,
    save,
    weights_in,
)


@pytest.fixture
def spec(tmp_path):
    training = {"epochs": 3, "metrics": ["rmse"]}
    return save(mlp(training=training, data=generated(40, validation=0.25)), tmp_path)


def forward(weights, x):
    hidden = np.tanh(x @ weights["hidden.weight"].T + weights["hidden.bias"])
    return hidden, hidden @ weights["out.weight"].T + weights["out.bias"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "exactly one of"),
        ("--check a --run a", "exactly one of"),
        ("--check a b", "'b' belongs to no option"),
        ("--chek a", "--check"),
        ("--emit a", "--emit needs --out"),
        ("--run a --out --json", "--out needs a path"),
        ("--predict a", "--predict needs --input"),
        ("--check a --resume", "--resume has no effect with --check"),
        ("--run a --threads 0", "--threads"),
        ("--run a --backend tpu", "--backend"),
        ("--predict a --input b --dim 3", "NAME=N"),
        ("--predict a --input b --prompt hello", "--prompt needs --generate"),
    ],
)
def test_wrong_usage(arguments, message):
    command(*arguments.split()).failed(message, status=2)


def test_help_and_version():
    assert "--dump-ir MODEL" in command("--help").succeeded().out
    assert command("--version").succeeded().out == f"dslc {importlib.metadata.version('dslc')}\n"
    assert command("--version", "--json").json() == {"version": importlib.metadata.version("dslc")}


def test_one_input_option_takes_several_files(tmp_path):
    inputs = [{"name": name, "shape": ["batch", 1]} for name in "ab"]
    layers = [{"kind": "formula", "formula": "a - b"}]
    spec = mlp(inputs=inputs, layers=layers, loss=None, optimizer=None, training=None)
    np.save("a.npy", [[5.0]])
    np.save("b.npy", [[2.0]])
    rows = ("--input", "b=b.npy", "a=a.npy", "--json")
    assert command("--predict", save(spec, tmp_path), *REFERENCE, *rows).json()["predictions"] == [
        [3]
    ]


def test_run_prints_json_and_nothing_else(spec):
    fields = command("--run", spec, *REFERENCE, "--json", "--set", "training.steps=10").json()
    assert (fields["name"], fields["steps"], fields["out"]) == ("m", 10, "runs/m")
    assert [step for step, _ in fields["losses"]] == [3, 7, 9]
    assert fields["final_loss"] == fields["losses"][-1][1]
    scores = fields["metrics"]["validation"]
    assert scores["rmse"] ** 2 == pytest.approx(scores["loss"])
    assert fields["seconds"].keys() == {"data", "compile", "train"}


def test_an_error_is_json_too():
    assert (
        "absent.json"
        in json.loads(command("--check", "absent.json", "--json").failed().out)["error"]
    )


def test_a_traceback_shows_only_with_debug():
    command("--check", "absent.json").failed("absent.json")
    assert "Traceback" in command("--check", "absent.json", "--debug").err


def test_runs_are_numbered_and_hold_every_file(spec, tmp_path):
    first, second = (command("--run", spec, *REFERENCE).succeeded() for _ in range(2))
    assert first.out == second.out
    assert "runs/m-2" in second.err
    run = tmp_path / "runs/m-2"
    assert sorted(os.listdir(run)) == [
        "checkpoint.safetensors",
        "history.csv",
        "report.html",
        "run.json",
        "spec.json",
        "weights.safetensors",
    ]
    history = list(csv.DictReader((run / "history.csv").read_text().splitlines()))
    record = json.loads((run / "run.json").read_text())
    assert float(history[-1]["validation_rmse"]) == record["metrics"]["validation"]["rmse"]
    assert command("--run", run / "spec.json", *REFERENCE).out == first.out


def test_a_models_name_cannot_lead_out_of_runs(spec, tmp_path):
    command("--run", spec, *REFERENCE, "--set", "model.name=../up").succeeded()
    assert os.listdir(tmp_path / "runs") == ["_up"]


def test_predict_from_a_run_or_from_a_spec_with_weights(spec, tmp_path):
    command("--run", spec, *REFERENCE, "--out", "run").succeeded()
    x = regression(19)["x"]
    np.save("x.npy", x)
    _, expected = forward(weights_in(tmp_path / "run"), x)

    command("--predict", "run", *REFERENCE, "--input", "x.npy", "--out", "y.npy").succeeded()
    np.testing.assert_allclose(np.load("y.npy"), expected)
    weights = ("--weights", "run/weights.safetensors")
    printed = command("--predict", spec, *REFERENCE, *weights, "--input", "x=x.npy").succeeded()
    np.testing.assert_allclose(np.loadtxt(printed.out.splitlines()[1:], delimiter=","), expected)
    assert printed.err == ""

    inference = save(mlp(loss=None, optimizer=None, training=None), tmp_path, "inference.json")
    fields = command("--run", inference, *REFERENCE, *weights, "--input", "x.npy", "--json").json()
    np.testing.assert_allclose(fields["predictions"], expected)
    assert "untrained" in command("--run", inference, *REFERENCE, "--input", "x.npy").err


def test_missing_and_misshapen_weights_are_named(spec):
    weights = load(spec).weights
    weights["head.bias"], weights["out.weight"] = weights.pop("out.bias"), np.zeros((7, 3))
    save_file(weights, "w.safetensors")
    command("--check", spec, "--weights", "w.safetensors").failed(
        "'out.bias' is missing", "'out.weight' is [7, 3], but the model needs [3, 7]", "head.bias"
    )


def test_skipped_layers_start_afresh(tmp_path):
    stored = load(mlp(9, training={"steps": 1, "seed": 5})).weights
    save_file(stored, tmp_path / "w.safetensors")
    spec = mlp()
    fresh = load(spec).weights
    spec["model"]["weights"] = {"file": "w.safetensors", "skip": ["out"]}
    found = load(save(spec, tmp_path)).weights
    np.testing.assert_array_equal(found["hidden.weight"], stored["hidden.weight"])
    np.testing.assert_array_equal(found["out.weight"], fresh["out.weight"])


def test_the_stored_spec_spells_out_the_defaults_that_depend_on_the_data(tmp_path):
    data = {"train": "t.csv", "columns": {"target": "f"}}
    np.savetxt(
        "t.csv",
        np.sin(np.arange(60)).reshape(10, 6),
        "%.5f",
        ",",
        header="a,b,c,d,e,f",
        comments="",
    )
    load(mlp(1, data=data, training={"steps": 1})).fit(out="run")
    stored = json.loads((tmp_path / "run/spec.json").read_text())
    assert stored["inputs"][0]["normalize"] == stored["data"]["target_transform"] == "standard"
    assert stored["loss"]["prediction"] == "out"


def test_the_weights_option_skips_no_layer(tmp_path):
    trained = load(mlp(training={"steps": 1, "seed": 5})).weights
    save_file(trained, tmp_path / "trained.safetensors")
    spec = mlp()
    spec["model"]["weights"] = {"file": "pretrained.safetensors", "skip": ["out"]}
    assert_same_bits(load(spec, weights=tmp_path / "trained.safetensors").weights, trained)


def test_check_refuses_a_backend_that_cannot_train(spec):
    command("--check", spec, "--backend", "openvino").failed("only predicts")


def test_a_setting_that_the_data_leaves_without_effect_is_located(tmp_path):
    path = save(mlp(data=generated(delimiter=";")), tmp_path)
    line = 1 + path.read_text().partition("delimiter")[0].count("\n")
    command("--check", path).failed(f"spec.json:{line}: data.delimiter: applies only to CSV")


def test_a_run_predicts_on_another_size_than_its_data_bound(tmp_path):
    spec = mlp(inputs=[{"name": "x", "shape": ["batch", "time", 5]}], training={"steps": 1})
    spec["layers"].insert(0, {"kind": "mean", "dim": 1})
    model = load(spec)
    model.fit({"x": np.ones((8, 3, 5)), "target": np.ones((8, 3))}, out="run")
    np.save("x.npy", x := np.sin(np.arange(70)).reshape(2, 7, 5))
    predict = "--predict", "run", "--input", "x.npy", *REFERENCE, "--json"
    for options in ((), ("--dim", "time=7")):
        found = command(*predict, *options).json()["predictions"]
        np.testing.assert_allclose(found, forward(model.weights, x.mean(1))[1])


def test_neither_tracing_nor_emitting_takes_over_the_files_of_a_run(spec, tmp_path):
    command("--run", spec, *REFERENCE, "--out", "run").succeeded()
    trained = weights_in(tmp_path / "run")
    command("--emit", "run", "--out", "run", "--ranks", 1).succeeded()
    command("--run", spec, *REFERENCE, "--trace", "run").succeeded()
    assert (tmp_path / "run/kernels.py").exists()
    command("--emit", spec, "--out", "run", "--ranks", 1).succeeded()
    assert_same_bits(weights_in(tmp_path / "run"), trained)


def test_an_export_never_replaces_its_own_model(tmp_path):
    (tmp_path / "m.onnx").write_text("mine")
    command("--export", "m.onnx", "--out", tmp_path / "m.onnx").failed("would replace", status=2)


def test_weights_are_not_a_model():
    weights = TESTDATA / "run-format-1/weights.safetensors"
    command("--predict", weights, "--input", "x.npy").failed("holds only weights")


def test_check_never_imports_numba_or_mpi():
    imported = process(
        sys.executable, "-X", "importtime", "-m", "dslc", "--check", TESTDATA / "tiny_mlp.json"
    )
    modules = {line.rpartition("|")[2].strip() for line in imported.succeeded().err.splitlines()}
    assert "pydantic" in modules
    assert not modules & {"numba", "llvmlite", "mpi4py", "duckdb", "rich"}


def test_summary(spec):
    fields = command("--check", spec, "--summary", "--json").json()
    hidden, out = fields["layers"]
    assert (hidden["shape"], hidden["parameters"], fields["parameters"]) == ([8, 7], 42, 66)
    assert out["operations"] == 2 * 8 * 7 * 3 + 8 * 3
    assert 66 * 8 < fields["memory_bytes"] < 100_000
    assert "hidden  linear  [8, 7]" in command("--check", spec, "--summary").out


def test_a_size_that_inputs_would_bind(tmp_path):
    inputs = [{"name": "x", "shape": ["batch", "time", 5]}]
    spec = save(mlp(inputs=inputs, loss=None, optimizer=None, training=None), tmp_path)
    assert "[8, 16, 3]" in command("--check", spec, "--summary").succeeded().out
    assert "[8, 9, 3]" in command("--check", spec, "--summary", "--dim", "time=9").out


def test_a_plan_larger_than_the_machine_is_refused(spec, monkeypatch):
    monkeypatch.setattr(memory, "machine_bytes", lambda: 10**9)
    wide = ("--set", "layers.0.out_features=100000", "--set", "data.rows=4000")
    command("--check", spec, *wide).succeeded()
    refused = command("--check", spec, *wide, "--set", "model.batch=2000")
    refused.failed("a training step would take", "this machine has 1 GB", "lower model.batch")


@pytest.mark.parametrize("options", [(), ("--after", "fusion"), ("--program", "predict")])
def test_dumped_ir_parses_back(spec, options):
    graph = parse_graph(command("--dump-ir", spec, *options).succeeded().out)
    assert ("out.weight" in graph.outputs) == ("predict" not in options)


def test_schema():
    schema = json.loads(command("--schema").out)
    jsonschema.validate(mlp(), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(mlp(optimizer={"kind": "adam", "momentum": 0.9}), schema)


def test_trace_saves_each_layer(spec, tmp_path):
    command("--run", spec, *REFERENCE, "--out", "run", "--trace", "trace").succeeded()
    hidden, out = forward(weights_in(tmp_path / "run"), np.load("trace/x.npy"))
    np.testing.assert_allclose(np.load("trace/hidden.npy"), hidden)
    np.testing.assert_allclose(np.load("trace/out.npy"), out)


def test_trace_finds_the_layer_that_ended_a_run(tmp_path):
    root = {"name": "../root", "kind": "formula", "formula": "sqrt(hidden + 0.999)"}
    spec = mlp(between=[root], optimizer={"kind": "sgd", "learning_rate": 3}, data=generated())
    outcome = command("--run", save(spec, tmp_path), *REFERENCE, "--trace", "trace")
    outcome.failed("the first that is not finite is '../root'")
    assert "at step 0" not in outcome.err
    assert np.isfinite(np.load("trace/hidden.npy")).all()
    assert np.isnan(np.load("trace/_._root.npy")).any()


def test_profile_and_the_cache(tmp_path):
    def run(*options):
        environment = {**os.environ, "DSLC_CACHE_DIR": str(tmp_path / "cache")}
        arguments = ("-X", "importtime", "-m", "dslc", "--run", TESTDATA / "tiny_mlp.json")
        return process(sys.executable, *arguments, *options, env=environment).succeeded()

    kernels = run("--profile", "--json").json()["profile"]
    assert sum(each["share"] for each in kernels) == pytest.approx(1)
    assert {"fc1", "fc2"} <= {layer for each in kernels for layer in each["layers"]}

    cached = sorted((tmp_path / "cache").rglob("*"))
    again = run("--set", "optimizer.learning_rate=0.02", "--set", "training.steps=7", "--profile")
    assert "GFLOP/s" in again.out
    assert " numba\n" not in again.err
    assert sorted((tmp_path / "cache").rglob("*")) == cached


def test_a_progress_bar_goes_only_to_a_terminal(spec):
    termios = pytest.importorskip("termios")
    arguments = [*COMMAND, "--run", str(spec), *REFERENCE]
    assert "step/s" not in process(*arguments).succeeded().err
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run(arguments, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert b"step/s" in os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
