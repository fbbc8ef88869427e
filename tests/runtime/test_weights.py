"""Weights in the forms in which they are published."""

import json

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from safetensors.torch import save_file as save_from_torch

from dslc import DslcError
from tests.training.support import load

SPEC = {
    "schema_version": 1,
    "model": {"name": "m", "batch": 1},
    "inputs": [{"name": "x", "shape": ["batch", 3]}],
    "layers": [{"name": "fc", "kind": "linear", "out_features": 2}],
}
WEIGHTS = {"fc.weight": np.float32([[1, 0.3, 7], [4, 0.02, 2]]), "fc.bias": np.float32([0.5, 9])}
SHARDS = {"fc.weight": "1.safetensors", "fc.bias": "2.safetensors"}


def assert_loads_as(path, expected):
    weights = load(SPEC, weights=path).weights
    assert weights.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(weights[name], values, strict=True)


def sharded(folder, index):
    for name, file in SHARDS.items():
        save_file({name: WEIGHTS[name]}, folder / file)
    (folder / "index.json").write_text(json.dumps(index))
    return folder / "index.json"


def test_shards(tmp_path):
    assert_loads_as(sharded(tmp_path, {"weight_map": SHARDS}), WEIGHTS)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ({"weight_map": {**SHARDS, "fc.bias": "3.safetensors"}}, "3.safetensors: no such file"),
        ({"weight_map": {**SHARDS, "fc.bias": "1.safetensors"}}, "1.safetensors lacks 'fc.bias'"),
        ({"weight_map": {**SHARDS, "fc.bias": "../2.safetensors"}}, "own folder"),
        ({"weight_map": {"fc.bias": 2}}, "not an index"),
        ({"hidden_size": 3}, "not an index"),
    ],
)
def test_a_faulty_index(index, message, tmp_path):
    with pytest.raises(DslcError, match=message):
        load(SPEC, weights=sharded(tmp_path, index)).predict(np.ones((1, 3)))


def test_an_index_that_is_cut_short(tmp_path):
    index = sharded(tmp_path, {"weight_map": SHARDS})
    index.write_text(index.read_text()[:-1])
    with pytest.raises(DslcError, match=r"not valid JSON: .* line 1"):
        load(SPEC, weights=index).predict(np.ones((1, 3)))


@pytest.mark.parametrize(
    "kind", ["64", "16", "8_e4m3fn", "8_e4m3fnuz", "8_e5m2", "8_e5m2fnuz", "8_e8m0fnu"]
)
def test_floats_of_any_width_beside_others(kind, tmp_path):
    dtypes = {"fc.weight": getattr(torch, f"float{kind}"), "fc.bias": torch.bfloat16}
    tensors = {name: torch.from_numpy(x).to(dtypes[name]) for name, x in WEIGHTS.items()}
    save_from_torch(tensors, tmp_path / "w.safetensors")
    assert_loads_as(tmp_path / "w.safetensors", {n: x.float().numpy() for n, x in tensors.items()})


@pytest.mark.parametrize(
    ("dtype", "others", "message"),
    [
        (ml_dtypes.float8_e4m3fn, {"fc.weight_scale_inv": np.float32([2])}, "is quantized"),
        (np.int8, {"fc.weight_scale": np.float32([2])}, "is quantized"),
        (np.complex64, {}, "of type C64"),
    ],
)
def test_what_would_be_misread_is_refused(dtype, others, message, tmp_path):
    tensors = {**WEIGHTS, "fc.weight": WEIGHTS["fc.weight"].astype(dtype), **others}
    save_file(tensors, tmp_path / "w.safetensors")
    with pytest.raises(DslcError, match=message):
        load(SPEC, weights=tmp_path / "w.safetensors").predict(np.ones((1, 3)))
