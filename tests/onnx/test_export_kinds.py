"""Every kind of layer, exported and run in ONNX Runtime, against PyTorch."""

import numpy as np
import onnx
import pytest

import dslc
from dslc.driver.exporting import export_onnx
from dslc.driver.spec_source import SpecSource
from dslc.onnx import read_weights
from dslc.onnx.export.checking import runtime_session
from dslc.spec import load_spec
from tests.layers.cases import CASES
from tests.layers.parity import assert_same, module_of, state_of

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_an_export_matches_pytorch_at_any_batch_and_reads_back(case, dtype, tmp_path, caplog):
    model, path = case.model(dtype), tmp_path / "model.onnx"
    state = state_of(case, model, dtype)
    weights = {each.name: state[each.name] for each in model.parameters}
    export_onnx(SpecSource(load_spec(case.spec(dtype)), weights), path)
    assert not caplog.records  # such as that the batch is fixed

    onnx.checker.check_model(path, full_check=True)
    session = runtime_session(path.read_bytes(), threads=1)
    reopened = dslc.load(path, backend="reference")
    module = module_of(case, model, state, dtype).eval()
    for rows in (2, 5):
        arrays = case.arrays(dtype, rows, seed=rows)
        tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays.values()]
        expected = {name: y.detach().numpy() for name, y in module(*tensors).items()}
        fed = {x.name: arrays[x.name] for x in session.get_inputs()}
        assert_same(dict(zip(expected, session.run(None, fed), strict=True)), expected, 5e-5)
        assert_same(reopened.outputs(fed), expected, 5e-5)

    stored = read_weights(path)
    for name, values in weights.items():
        np.testing.assert_array_equal(stored[name], values)
