"""Small specs to vary, and a way to see what is said against them."""

from pathlib import Path

import pytest

from dslc.ir import Graph, ops
from dslc.nn.network import Mode
from dslc.spec import Model, load_spec
from dslc_runtime.problems import SpecError

TESTDATA = Path(__file__).parents[2] / "testdata"


def network(*layers, shape=("batch", 4), inputs=None, **keys):
    return {
        "schema_version": 1,
        "model": {"name": "m", "batch": 3},
        "inputs": inputs or [{"name": "x", "shape": list(shape)}],
        "layers": list(layers),
        **keys,
    }


def linear(width=2, **options):
    return {"kind": "linear", "out_features": width, **options}


def formula(text, **options):
    return {"kind": "formula", "formula": text, **options}


def trained(*layers, **keys):
    defaults = {"loss": {"kind": "mse"}, "optimizer": {"kind": "adam"}, "training": {"epochs": 2}}
    return network(*(layers or [linear()]), **{**defaults, **keys})


def model_of(spec, **sizes):
    return Model(load_spec(spec), sizes)


def run(model, mode=None, **arrays):
    """Every layer's value and every buffer's next one, from the initial parameters."""
    inputs = {name: ops.constant(values) for name, values in arrays.items()}
    forward = model.forward(inputs, mode or Mode())
    return ops.evaluate(Graph({**forward.values, **forward.updates}), model.initial_values(0))


def refusal(spec, *overrides):
    with pytest.raises(SpecError) as caught:
        Model(load_spec(spec, overrides))
    return str(caught.value)
