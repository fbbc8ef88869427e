import pytest

from dslc.spec import load_spec
from tests.spec.helpers import TESTDATA, linear, refusal, trained

SPEC = trained(linear(name="a.b"), linear())


def filled(*overrides):
    return load_spec(SPEC, overrides).filled_in({})


def test_a_value_is_json_or_else_text():
    spec = filled("optimizer.betas=[0.5, 0.6]", "model.name=a=b c", 'description="3"')
    assert spec["optimizer"]["betas"] == [0.5, 0.6]
    assert (spec["model"]["name"], spec["description"]) == ("a=b c", "3")


def test_a_whole_number_may_be_written_as_a_float():
    spec = filled("training.steps=1e3", "model.batch=64.0", "optimizer.learning_rate=1.0")
    found = spec["training"]["steps"], spec["model"]["batch"], spec["optimizer"]["learning_rate"]
    assert repr(found) == "(1000, 64, 1.0)"


def test_a_layer_is_found_by_index_or_by_name():
    layers = filled("layers.a.b.out_features=5", "layers.1.out_features=7")["layers"]
    assert [layer["out_features"] for layer in layers] == [5, 7]
    assert SPEC["layers"][0]["out_features"] == 2


def test_missing_objects_are_made_and_null_removes():
    schedule = "optimizer.schedule.kind=cosine"
    assert filled(schedule)["optimizer"]["schedule"]["kind"] == "cosine"
    assert "schedule" not in filled(schedule, "optimizer.schedule=null")["optimizer"]


def test_steps_and_epochs_replace_each_other():
    assert "epochs" not in filled("training.steps=9")["training"]
    assert "steps" not in filled("training.steps=9", "training.epochs=1")["training"]


def test_version_0_takes_overrides():
    assert load_spec(TESTDATA / "tiny_mlp.json", ["training.steps=4"]).training.steps == 4


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("training.steps", "--set training.steps: expected PATH=VALUE"),
        (
            "training.step=3",
            "--set training.step: training.step: unknown key; did you mean 'steps'",
        ),
        ("trainig.steps=3", "--set trainig.steps: trainig: unknown key; did you mean 'training'"),
        ("training.steps=many", "--set training.steps: training.steps: expected a whole number"),
        ("layers.2.bias=false", "--set layers.2.bias: layers: this list has no item '2'"),
        ("model.batch.size=3", "model.batch: this is a single value"),
        ("model.tf32=null", "the spec does not have this one"),
    ],
)
def test_errors_name_the_option(override, expected):
    assert expected in refusal(SPEC, override)


def test_a_misspelt_override_of_version_0_is_an_error_and_not_a_warning():
    assert "did you mean 'steps'" in refusal(TESTDATA / "tiny_mlp.json", "training.step=4")
