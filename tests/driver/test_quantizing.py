"""`--quantize int8`, against the float model with its weights rounded by hand."""

import sys
from pathlib import Path

import numpy as np
import pytest

import dslc
from dslc import pipeline
from dslc.backends import get_backend
from dslc.driver.generation import DECODE, Generator
from dslc.driver.opening import open_source
from dslc.driver.quantizing import QuantizedSource
from dslc.passes.quantization import quantize
from dslc.sizes import specialize
from tests.driver.test_generation import LLAMA, language_model, random_tokens
from tests.emit.c import building
from tests.layers.cases import CASES
from tests.onnx.building import floats, in_onnx_runtime, parse, saved
from tests.training.support import REFERENCE, TESTDATA, command, mlp, process, save, weights_in

slow = pytest.mark.slow
INT8 = ("--quantize", "int8")
pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


@pytest.fixture
def however_short(monkeypatch):
    monkeypatch.setattr("dslc.passes.quantization.SHORTEST_CHANNEL", 2)


def rounded(weight, axis):
    moved = np.moveaxis(weight, axis, 0)
    steps = np.array([np.abs(channel).max() / np.float32(127) for channel in moved])
    channels = [np.rint(x / (step or 1)) * step for x, step in zip(moved, steps, strict=True)]
    return np.moveaxis(np.array(channels), 0, axis)


def twins(spec, backend="reference"):
    """The quantized model, and the float one with the same values."""
    source = open_source(spec)
    narrow, weights = QuantizedSource(source), source.bind().read_weights()
    for x, axis in narrow.bind().network.channels.items():
        weights[x.op.name] = rounded(weights[x.op.name], axis)
    exact = type(source)(source.spec, weights)
    return dslc.Model(narrow, get_backend(backend, 2)), dslc.Model(exact, get_backend("reference"))


WEIGHTED = {"linear", "embedding", "lstm", "gru", "swiglu", "attention", "mamba", "block"}


@pytest.mark.parametrize(
    "backend", ["reference", *(pytest.param(x, marks=slow) for x in ("cpu", "c"))]
)
@pytest.mark.parametrize(
    "case",
    [x for x in CASES if any(y["kind"] in WEIGHTED or y["kind"][:4] == "conv" for y in x.layers)],
    ids=lambda case: case.name,
)
def test_each_kind_of_layer(case, backend, however_short):
    narrow, exact = twins(case.spec(), backend)
    inputs = case.arrays()
    np.testing.assert_allclose(narrow.predict(inputs), exact.predict(inputs), 1e-4, 2e-5)


def test_zero_tiny_and_infinite_channels():
    values, scales = quantize(np.array([[0, 0], [1e-44, 0], [1, -np.inf], [-2, 1]], "f"), 0)
    assert values[[0, 1, 3]].tolist() == [[0, 0], [0, 0], [-127, 64]] and np.isinf(scales[2])


def test_decoding_reads_bytes_and_never_widens_a_matrix(however_short):
    spec = language_model([LLAMA])
    spec["layers"][-1] |= {"bias": False, "share": "embed"}
    generator = Generator(QuantizedSource(open_source(spec)), get_backend("cpu", 1), 64)
    tokens = random_tokens(3)
    found = [generator.read([token]) for token in tokens]
    np.testing.assert_allclose(found, twins(spec)[1].predict(np.array([tokens]))[0], atol=2e-5)
    sizes = dict(generator._call(1).sizes)
    program = specialize(lambda: pipeline.compile_graph(generator.programs.build(DECODE)), sizes)
    readers = [x.kernel for x in program.value.launches if np.dtype("int8") in x.kernel.buffers]
    assert sum(not kernel.inner for kernel in readers) <= 1  # the embedding's row


def test_an_onnx_file_and_its_report(tmp_path):
    text = """g (float[n, 4, 5, 5] x) => (float[n, 9] y) {
        c = Conv(x, k) f = Flatten(c) h = MatMul(f, w) y = Gemm<transB = 1>(h, v) }"""
    weights = {"k": floats(6, 4, 3, 3), "w": floats(54, 21), "v": floats(9, 21)}
    np.save("x.npy", x := floats(7, 4, 5, 5))
    path = saved(parse(text, **weights), tmp_path)
    fields = command("--predict", path, "--input", "x.npy", *INT8, "--json").json()

    by_hand = {name: rounded(each, int(name == "w")) for name, each in weights.items()}
    (expected,), (exact,) = (
        in_onnx_runtime(parse(text, **w), {"x": x}) for w in (by_hand, weights)
    )
    np.testing.assert_allclose(fields["predictions"], expected, atol=1e-3)
    report, count = fields["quantization"], sum(each.size for each in weights.values())
    assert (report["bytes_before"], report["bytes_after"]) == (4 * count, count + 4 * 36)
    largest = report["outputs"]["y"]["largest_error"]
    assert largest == pytest.approx(np.abs(expected - exact).max(), rel=1e-2)


def test_generating_reports_on_its_own_text(tmp_path, however_short):
    np.save("prompt.npy", np.array([1, 2]))
    spec = save(language_model([LLAMA], length=5), tmp_path)
    said = command("--predict", spec, "--generate", 6, "--input", "prompt.npy", *INT8, *REFERENCE)
    assert "on the first 5 tokens, 'out' moved by" in said.succeeded().err


@pytest.fixture
def wide(tmp_path):
    spec = mlp(dtype="float32", loss=None, optimizer=None, training=None)
    spec["inputs"][0]["shape"][1], spec["layers"][0]["out_features"] = 37, 21
    np.save("x.npy", floats(11, 37))
    return save(spec, tmp_path)


@slow
def test_an_emitted_project_holds_bytes(wide):
    assert "made-up rows" in command("--emit", wide, "--out", "gen", *INT8).succeeded().out
    assert weights_in(Path("gen"))["hidden.weight"].dtype == np.int8
    process(sys.executable, "gen/selftest.py").succeeded()
    found = process(sys.executable, "gen/predict.py", "--input", "x.npy").succeeded()
    assert found.out == command("--predict", wide, "--input", "x.npy", *INT8).succeeded().out


@slow
def test_emitted_c(wide, tmp_path):
    assert "on 11 rows" in building.emit(wide, "gen", *INT8, "--input", "x.npy").out
    found = building.run(building.make(tmp_path / "gen") / "predict", "x.npy").succeeded()
    expected = command("--predict", wide, "--input", "x.npy", *INT8, *REFERENCE).succeeded()
    building.assert_same_text(found.out, expected.out, atol=1e-6)


def test_refusals(wide, tmp_path):
    command("--predict", wide, "--input", "x.npy", "--quantize", "int4").failed("int8", status=2)
    command("--emit", wide, "--out", "gen", "--input", "x.npy").failed("--quantize", status=2)
    command("--run", TESTDATA / "penguins.json", *INT8).failed("--predict or --emit")
    small = save(mlp(loss=None, optimizer=None, training=None), tmp_path)
    command("--emit", small, "--out", "gen", *INT8).failed("no float matrices")
