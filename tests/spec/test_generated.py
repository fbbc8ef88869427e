import json

import jsonschema
import pytest

from dslc.spec import json_schema, load_spec
from tests.layers.cases import CASES
from tests.spec.generated import FILES, ROOT
from tests.spec.helpers import TESTDATA, linear, network, trained

SPECS = sorted(
    path
    for path in TESTDATA.rglob("*.json")
    if path.name != "run.json" and path.parent.name != "expected"
)


@pytest.fixture(scope="module")
def validator():
    return jsonschema.Draft202012Validator(json_schema())


@pytest.mark.parametrize("name", FILES)
def test_generated_files_are_current(name):
    current = (ROOT / name).read_text("utf-8") == FILES[name]()
    assert current, "run: python -m tests.spec.generated"


def test_the_schema_is_a_schema(validator):
    validator.check_schema(validator.schema)


def test_the_versions_share_no_definition():
    assert not json_schema(0)["$defs"].keys() & json_schema(1)["$defs"].keys()


@pytest.mark.parametrize("path", SPECS, ids=lambda path: str(path.relative_to(TESTDATA)))
def test_examples_fit_the_schema_and_so_do_their_filled_in_forms(path, validator):
    validator.validate(json.loads(path.read_text("utf-8")))
    filled = load_spec(path).filled_in({})
    validator.validate(filled)
    assert load_spec(filled).filled_in({}) == filled


def test_every_kind_fits_the_schema_and_survives_filling_in(validator):
    for case in CASES:
        validator.validate(case.spec())
        filled = load_spec(case.spec()).filled_in({})
        assert load_spec(filled).filled_in({}) == filled


@pytest.mark.parametrize(
    "spec",
    [
        network(linear(0)),
        network(linear(activation="rellu")),
        network(linear(colour="red")),
        network({"kind": "linear"}),
        network({"kind": "liner", "out_features": 2}),
        trained(optimizer={"kind": "adam", "momentum": 0.9}),
        {**network(linear()), "schema_version": 0},
        {**network(linear()), "schema_version": 2},
    ],
)
def test_the_schema_refuses(spec, validator):
    assert not validator.is_valid(spec)
