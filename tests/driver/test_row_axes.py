"""Models whose first axis is no plain batch, from Python, the command and an emitted project."""

import sys

import numpy as np
import pytest

import dslc
from tests.cli.test_mpi import job, needs_mpi
from tests.onnx.building import floats, in_onnx_runtime, parse, saved
from tests.training.support import REFERENCE, command, generated, mlp, process, save

ALONG_TIME = {
    "convolution": """t = Transpose<perm=[1, 2, 0]>(x) c = Conv<pads=[1, 1]>(t, w)
        y = Transpose<perm=[2, 0, 1]>(c)""",
    "positions": "n = Shape<end=1>(x) p = Slice(table, zero, n) y = Add(x, p)",
    "tile": "y = Tile(x, twice)",
    "running sum": "y = CumSum(x, axis)",
    "dft": "y = DFT<axis=0>(x)",
}
TIME_MAJOR = {
    "schema_version": 1,
    "model": {"name": "time_major", "batch": 4},
    "inputs": [{"name": "x", "shape": ["batch", 2, 1]}],
    "layers": [{"kind": "permute", "dims": [1, 0, 2]}, {"kind": "reshape", "shape": [-1, 1]}],
}

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


def along_time(name, folder):
    numbers = {"zero": np.array([0]), "axis": np.array(0), "twice": np.array([2, 1, 1])}
    text = f"g (float[time, 1, 2] x) => (y) {{ {ALONG_TIME[name]} }}"
    return saved(parse(text, w=floats(2, 2, 3), table=floats(500, 1, 2), **numbers), folder)


def ways(path, *options):
    """Three functions from `x` to the first output."""
    command("--emit", path, "--out", "project", *options).succeeded()

    def through_files(run):
        def predict(x):
            np.save("x.npy", x)
            run("--input", "x.npy", "--out", "y.npy", "--threads", 1).succeeded()
            return np.load("y.npy")

        return predict

    return (
        dslc.load(path, threads=1).predict,
        through_files(lambda *rest: command("--predict", path, *rest)),
        through_files(lambda *rest: process(sys.executable, "project/predict.py", *rest)),
    )


@pytest.mark.parametrize("name", [name for name in ALONG_TIME if name != "dft"])
def test_an_onnx_model_may_have_time_first(name, tmp_path):
    path = along_time(name, tmp_path)
    for predict in ways(path):
        for x in (floats(40, 1, 2), floats(1, 1, 2)):
            np.testing.assert_allclose(predict(x), in_onnx_runtime(path, {"x": x})[0], atol=1e-5)


def test_a_project_must_be_told_the_length_of_a_transform(tmp_path):
    path, x = along_time("dft", tmp_path), floats(40, 1, 2)
    command("--emit", path, "--out", "project").failed("--dim")
    spectrum = np.fft.fft(x[..., 0] + 1j * x[..., 1], axis=0)
    for predict in ways(path, "--dim", "time=40"):
        np.testing.assert_allclose(predict(x), np.dstack([spectrum.real, spectrum.imag]), atol=1e-4)


def test_an_output_may_be_flattened_time_major(tmp_path):
    for predict in ways(save(TIME_MAJOR, tmp_path)):
        for x in (floats(3, 2, 1), floats(6, 2, 1)):
            np.testing.assert_array_equal(predict(x), x.transpose(1, 0, 2).reshape(-1, 1))


def trained(layers, shape, rows, folder):
    spec = mlp(
        batch=rows, dtype="float32", layers=layers, data=generated(rows), training={"steps": 1}
    )
    return save(spec | {"inputs": [{"name": "x", "shape": ["batch", *shape]}]}, folder)


@needs_mpi
def test_ranks_refuse_a_convolution_along_the_rows(tmp_path):
    layers = [
        {"kind": "permute", "dims": [1, 2, 0]},
        {"name": "smooth", "kind": "conv1d", "out_channels": 1, "kernel_size": 3, "padding": 1},
        {"kind": "reshape", "shape": ["batch", 1]},
    ]
    refused = job(2, "--run", trained(layers, [1, 2], 8, tmp_path), *REFERENCE)
    refused.failed("layer 'smooth' depends on the other rows")


@needs_mpi
def test_ranks_share_very_wide_rows(tmp_path):
    layers = [
        {"kind": "conv2d", "out_channels": 64, "kernel_size": 1, "activation": "relu"},
        {"kind": "mean", "dim": [2, 3]},
        {"kind": "linear", "out_features": 1},
    ]
    options = ("--run", trained(layers, [1, 224, 224], 2, tmp_path), *REFERENCE, "--json")
    alone, shared = command(*options).json(), job(2, *options).json()
    assert shared["metrics"]["train"] == pytest.approx(alone["metrics"]["train"], 1e-4)
