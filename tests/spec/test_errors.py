"""What users are told about a bad spec."""

import json

import pytest

from dslc.spec import load_spec
from tests.spec.helpers import formula, linear, network, refusal, trained

FAULTY = """{
  "schema_version": 1,
  "model": {"name": "m", "batch": 0},
  "inputs": [{"name": "x", "shape": ["batch", 4]}],
  "layers": [
    {"name": "hidden", "kind": "linear", "out_features": 8,
     "activation": "rellu"},
    {"kind": "liner"},
    {"kind": "relu", "input": "hiden"},
    {"kind": "linear",
     "out_features": 1,
     "out_features": 2.5}
  ],
  "loss": {"kind": "mse", "description": "a \\"quoted\\" ] }, {"},
  "optimizer": {"kind": "adam",
    "learning_rte": 0.1},
  "training": {"epochs": 1}
}"""


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_all_errors_at_once_with_file_line_path_and_way_out(tmp_path, newline, encoding):
    path = tmp_path / "spec.json"
    path.write_bytes(FAULTY.replace("\n", newline).encode(encoding))
    lines = refusal(path).replace(f"{path}:", "").splitlines()
    assert [line.split(": ")[:2] for line in lines] == [
        ["3", "model.batch"],
        ["7", "layers[0].activation"],
        ["8", "layers[1].kind"],
        ["9", "layers[2].input"],
        ["12", "layers[3].out_features"],
        ["12", "layers[3].out_features"],
        ["14", "loss.description"],
        ["16", "optimizer.learning_rte"],
    ]
    text = "\n".join(lines)
    for word in ("relu", "linear", "hidden", "learning_rate"):
        assert f"did you mean {word!r}?" in text
    assert "repeated" in text
    assert "expected a whole number or text, not 2.5" in text


def test_shape_errors_of_separate_branches_come_together_with_their_lines(tmp_path):
    layers = [
        {"name": "a", "kind": "reshape", "shape": ["batch", 3]},
        {"name": "after_a", "kind": "relu"},
        {"name": "b", "kind": "conv1d", "input": "x", "out_channels": 1, "kernel_size": 1},
    ]
    path = tmp_path / "spec.json"
    path.write_text(json.dumps(network(*layers, outputs=["after_a", "b"])).replace("{", "\n{"))
    first, second = refusal(path).splitlines()
    assert first.startswith(f"{path}:5: layers[0].shape: layer 'a'")
    assert second.startswith(f"{path}:7: layers[2]: layer 'b'")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", ":1: not valid JSON"),
        (b'{\n"a": 1\n"b": 2}', ":3: not valid JSON at column 1"),
        (b"{\n// why\n}", "JSON has no comments"),
        ("{“a”: 1}".encode(), "straight double quotes"),
        ('{"description": "café"}'.encode("cp1252"), "save the file as UTF-8"),
        (b"[]", "a spec is a JSON object"),
        (b"{}", "schema_version: this key is required"),
        (b'{"schema_version": 2}', "2 is not known"),
        (b'{"schema_version": true}', "True is not known"),
        (b'{"a": "\\ud800"}', "surrogate"),
        (b'{"a": ' + b"9" * 5000 + b"}", "digits"),
    ],
)
def test_a_file_that_is_no_spec(tmp_path, content, expected):
    (tmp_path / "spec.json").write_bytes(content)
    assert expected in refusal(tmp_path / "spec.json")


def test_a_missing_file_or_a_folder(tmp_path):
    assert "absent.json: cannot read it" in refusal(tmp_path / "absent.json")
    assert "cannot read it" in refusal(tmp_path)


BLOCKS = {"b": {"inputs": ["h"], "layers": [linear(name="fc")]}}
USE = {"kind": "block", "block": "b"}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (network(), "layers: must not be empty"),
        (network("relu"), "layers[0]: expected an object"),
        (network({}), "layers[0].kind: each layer needs a kind"),
        (network({"kind": "linear"}), "layers[0].out_features: this key is required"),
        (
            network(linear(True)),
            "layers[0].out_features: expected a whole number or text, not true",
        ),
        (network(linear(-1)), "layers[0].out_features: must be at least 1, not -1"),
        (network(linear(in_features=4)), "layers[0].in_features: input widths are inferred"),
        (network({"kind": "dropout", "p": float("nan")}), "layers[0].p: must be a finite number"),
        (network(linear(name="x")), "layers[0].name: 'x' already names"),
        (network(linear(name="1"), linear()), "layers[1].name: '1' already names"),
        (network(linear(input="b"), linear(name="b")), "layers[0].input: 'b' is not defined until"),
        (network(linear(input="x", inputs=["x"])), "layers[0].inputs: cannot be set together"),
        (network(linear(inputs=["x", "x"])), "layers[0].inputs: linear takes 1 (x), but has 2"),
        (network({"kind": "add"}), "layers[0].inputs: add takes 2 or more inputs, but has 1"),
        (network(linear(), outputs=["x"]), "outputs[0]: there is no layer 'x'"),
        (network(linear(), outputs=["0", "0"]), "outputs[1]: '0' is listed twice"),
        (
            network(linear("wide")),
            "layers[0].out_features: layer '0' (linear on 'x' [3, 4]): neith",
        ),
        (network(linear(), shape=["batch", "n"]), "inputs[0].shape[1]: nothing binds the size 'n'"),
        (network(USE), "layers[0].block: there is no 'b' in `blocks`"),
        (network({**USE, "inputs": ["x", "x"]}, blocks=BLOCKS), "block 'b' takes 1 (h), but has 2"),
        (
            network(USE, blocks={"b": {"inputs": ["h"], "layers": [formula("h + x")]}}),
            "blocks.b.layers[0].formula: layer '0.0' (formula): 'x' is no input",
        ),
        (network(linear(name="u.fc"), {**USE, "name": "u"}, blocks=BLOCKS), "also has a parameter"),
        (network(linear(), loss={"kind": "mse"}), "optimizer: training needs this key"),
        (trained(loss={"kind": "mes"}), "loss.kind: unknown kind 'mes'; did you mean 'mse'?"),
        (trained(loss=[{"kind": "mse"}, {}]), "loss[1].kind: this key is required"),
        (trained(optimizer={"kind": "adam", "momentum": 0.9}), "optimizer.momentum: unknown key"),
        (trained(optimizer={"kind": "adam", "lr": 0.1}), "did you mean 'learning_rate'?"),
        (trained(optimizer={"kind": "sgd", "nesterov": True}), "optimizer.nesterov: has no effect"),
        (trained(training={}), "training: needs epochs or steps"),
        (
            trained(data={"train": {"x": {"file": "a.npz"}}}),
            "data.train.x.key: this key is required",
        ),
        (
            trained(data={"train": {"x": {"kind": "uniform", "range": [0, 1]}}}),
            "data.train.x.kind: unknown kind 'uniform'; did you mean 'uniform_seeded'?",
        ),
        (trained(data={"train": {"x": {"kind": "inline"}}}), "data.train.x.values: this key is"),
        (trained(data={"test": 1.5}), "data.test: must be below 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_fault_gives_one_line(spec, expected):
    message = refusal(spec)
    assert expected in message
    assert "\n" not in message


def test_what_is_left_unconnected_gets_a_warning(caplog):
    load_spec(network(linear(name="lost"), linear(input="x"), blocks=BLOCKS))
    assert caplog.messages == [
        "layers[0]: layer 'lost' reaches no output and no loss",
        "blocks.b: no layer uses this block",
    ]


def test_a_layer_that_only_the_loss_reads_gets_none(caplog):
    loss = {"kind": "mse", "prediction": "side"}
    load_spec(trained(linear(name="side"), linear(input="x"), loss=loss))
    assert not caplog.messages


def test_unknown_outputs_and_predictions_come_with_the_other_faults():
    spec = trained(linear(0, name="y"), outputs=["z"], loss={"kind": "mse", "prediction": "w"})
    paths = [line.split(": ")[0] for line in refusal(spec).splitlines()]
    assert paths == ["layers[0].out_features", "outputs[0]", "loss.prediction"]


def test_settings_of_the_model_that_have_no_effect():
    spec = network(linear("the width"), formula("ref('0') / width"))
    sizes = 'model.dims={"the width": 3, "width": 4}'
    assert load_spec(spec, [sizes]).dims == {"the width": 3, "width": 4}
    assert "dims.widht: no input or layer uses" in refusal(spec, sizes, "model.dims.widht=5")
    assert "tf32: has no effect" in refusal(spec, sizes, "model.tf32=true", "model.dtype=float64")
