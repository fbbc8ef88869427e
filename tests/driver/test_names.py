"""A name is any text, even one that dslc uses for something else."""

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from safetensors.torch import load_file

import dslc
from tests.training.support import REFERENCE, UNIFORM, command, load, mlp, regression, save

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


def named(x, first, second):
    layers = [{"name": name, "kind": "linear", "out_features": 5} for name in (first, second)]
    inputs = [{"name": x, "shape": ["batch", 5]}]
    return mlp(
        inputs=inputs, layers=layers, data={"rows": 8, "train": {x: UNIFORM, "target": UNIFORM}}
    )


@pytest.mark.parametrize(
    "names",
    [
        ("target", "a", "b"),
        ("a.weight", "a", "b"),
        ("batch", "classes", "loss"),
        ("@step", "@loss", "@optimizer:momentum"),
        ("x", "@best:a", "a"),
    ],
)
def test_names_train_resume_and_predict(names, tmp_path):
    run = ("--run", save(named(*names), tmp_path), *REFERENCE, "--out", "run", "--resume")
    command(*run).succeeded()
    command(*run, "--set", "training.steps=25").succeeded()
    model, y = load("run"), regression()["x"]
    found = model.predict(y)
    for name in names[1:]:
        y = y @ model.weights[f"{name}.weight"].T + model.weights[f"{name}.bias"]
    np.testing.assert_allclose(found, y)


def test_a_tables_input_may_be_called_target(tmp_path):
    np.savetxt("t.csv", regression()["x"], delimiter=",", header="a,b,c,d,e", comments="")
    assert load({**named("target", "a", "b"), "data": {"train": "t.csv"}}).fit().steps == 20


@pytest.mark.parametrize("names", [("a.weight", "a", "b"), ("x", "a", "a.weight")])
def test_onnx_cannot_hold_a_tensor_named_like_a_parameter(names, tmp_path):
    export = command("--export", save(named(*names), tmp_path), "--out", "m.onnx")
    export.failed("'a.weight' also names a parameter", "rename")


class TestSharedParameters:
    SPEC = named("x", "a", "b")
    SPEC["layers"][1]["share"] = "a"

    def test_they_load_into_pytorch_under_every_name(self):
        model = load(self.SPEC)
        model.fit(out="run")
        linear = torch.nn.Linear(5, 5, dtype=torch.float64)
        tied = torch.nn.ModuleDict({"a": linear, "b": linear})
        tied.load_state_dict(load_file("run/weights.safetensors"))
        x = regression()["x"]
        np.testing.assert_allclose(load("run").predict(x), linear(linear(torch.tensor(x))).detach())
        assert model.weights.keys() == tied.state_dict().keys()

    def test_a_file_that_does_not_share_them_is_refused(self):
        save_file(load(named("x", "a", "b")).weights, "apart.safetensors")
        with pytest.raises(dslc.DslcError, match=r"shares 'a\.weight', but the file has different"):
            load(self.SPEC, weights="apart.safetensors").fit()
