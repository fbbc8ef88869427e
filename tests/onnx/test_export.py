"""`--export` of whole examples, with their preprocessing."""

import csv
import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from dslc.driver.opening import open_source
from dslc.onnx.export import elementwise
from dslc_runtime import data
from tests.onnx.building import floats, in_onnx_runtime
from tests.training.support import REFERENCE, ROOT, TESTDATA, command, load, mlp, save

SHARED = ROOT.parent / "shared" / "data"
FASHION = Path("/usr/share/datasets/fashion-mnist")
DATA_ROOTS = {"cora": SHARED, "burgers": SHARED, "fashion_mlp": FASHION, "fashion_cnn": FASHION}
SPECS = [
    *sorted(TESTDATA.glob("examples/*.json")),
    *sorted(TESTDATA.glob("tasks/*.json")),
    *sorted(TESTDATA.glob("bench/*.json")),
    *(TESTDATA / f"{name}.json" for name in ("tiny_mlp", "penguins", "cora", "burgers")),
    *sorted(TESTDATA.glob("fashion_*.json")),
]
QUICK = {"tiny_mlp", "penguins", "inverse", "language_model", "hypergraph"}


def exported(model, folder, *options):
    command("--export", model, "--out", folder / "model.onnx", *options).succeeded()
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return folder / "model.onnx"


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, 0, 1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(
    "spec",
    [
        pytest.param(
            path,
            id=f"{path.parent.name}/{path.stem}",
            marks=[] if path.stem in QUICK else [pytest.mark.slow],
        )
        for path in SPECS
    ],
)
def test_an_example_gives_its_predictions_in_onnx_runtime_and_read_back(spec, tmp_path):
    overrides = []
    if root := DATA_ROOTS.get(spec.stem):
        if not root.is_dir():
            pytest.skip(f"its data is not in {root}")
        overrides = [f"data.root={root}"]
    path = exported(spec, tmp_path, *(f"--set={each}" for each in overrides))
    source = open_source(spec, overrides)
    train = source.dataset.splits["train"]
    original, reopened = load(spec, overrides=overrides), load(path)
    for rows in [len(train)] if spec.stem == "tiny_mlp" else (2, 5):
        some = data.Split(train.entries, train.rows[:rows])
        dtypes = {name: source.preprocessing.predict_dtype(name) for name in source.inputs}
        arrays = {name: some.stored(name).astype(dtype) for name, dtype in dtypes.items()}
        assert_close(in_onnx_runtime(path, arrays)[0], original.predict(arrays))
        assert_close(reopened.predict(arrays), original.predict(arrays))


def test_a_table_model_carries_its_classes_categories_and_weights(tmp_path):
    run, table = tmp_path / "run", TESTDATA / "penguins.csv"
    command(
        "--run", TESTDATA / "penguins.json", "--out", run, "--set=training.steps=30", *REFERENCE
    ).succeeded()
    path = exported(run, tmp_path)
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}
    assert metadata["class_names"] == ["Adelie", "Chinstrap", "Gentoo"]
    (columns,) = metadata["categories"].values()
    assert {x["name"]: x["values"] for x in columns}["island"] == ["Biscoe", "Dream", "Torgersen"]

    def rows(*model):
        done = command("--predict", *model, "--input", table, *REFERENCE).succeeded()
        assert "does not use" not in done.err
        _, *found = csv.reader(done.out.splitlines())
        return [(row[0], round(float(row[1]), 3)) for row in found]

    assert rows(path) == rows(run) == rows(TESTDATA / "penguins.json", "--weights", path)
    assert rows(path, "--weights", run / "weights.safetensors") == rows(run)


@pytest.mark.parametrize("transform", ["standard", "log1p"])
def test_gaps_scaling_and_the_targets_units_are_in_the_graph(transform, tmp_path):
    values = np.abs(floats(40, 6)) * [1, 10, 100, 1e3, 1e4, 50] + [0, 0, 0, 0, 1e12, 0]
    np.savetxt(tmp_path / "t.csv", values, "%.3f", ",", header="a,b,c,d,e,y", comments="")
    settings = {"train": "t.csv", "columns": {"target": "y"}, "target_transform": transform}
    model = load(save(mlp(1, dtype="float32", data=settings), tmp_path))
    model.fit(out=tmp_path / "run")
    (tmp_path / "new.csv").write_text(
        "a,b,c,d,e\n1,,30,400,1000000005000\n2,3,NA,40,1000000000007\n"
    )
    new = np.array([[1, np.nan, 30, 400, 1e12 + 5000], [2, 3, np.nan, 40, 1e12 + 7]])
    (found,) = in_onnx_runtime(exported(tmp_path / "run", tmp_path), {"x": new})
    assert_close(found, model.predict(tmp_path / "new.csv"))


def test_a_size_that_nothing_fixes_stays_free(tmp_path):
    spec = json.loads((TESTDATA / "examples" / "language_model.json").read_text())
    spec = {key: spec[key] for key in ("schema_version", "model", "blocks", "layers")}
    spec["inputs"] = [{"name": "text", "shape": ["batch", "length"], "dtype": "int64"}]
    spec["model"]["dims"] = {"classes": 9}
    path = exported(save(spec, tmp_path), tmp_path)
    (output,) = onnx.load(path).graph.output
    assert [x.dim_param or x.dim_value for x in output.type.tensor_type.shape.dim] == [
        "batch",
        "length",
        9,
    ]
    for shape in ((1, 1), (3, 7)):
        text = np.random.default_rng(0).integers(0, 9, shape)
        assert_close(in_onnx_runtime(path, {"text": text})[0], load(spec).predict(text))


@pytest.mark.parametrize(
    ("formula", "free"),
    [
        ("hidden - mean(hidden, 0)", True),
        ("hidden / sqrt(batch)", True),
        ("hidden * (1 / batch)", None),
    ],
)
def test_rows_that_depend_on_their_batch_are_right_or_the_batch_is_fixed(formula, free, tmp_path):
    spec = mlp(
        between=[{"kind": "formula", "formula": formula}],
        dtype="float32",
        loss=None,
        optimizer=None,
        training=None,
    )
    path = exported(save(spec, tmp_path), tmp_path)
    rows = onnx.load(path).graph.input[0].type.tensor_type.shape.dim[0].dim_value
    assert not (free and rows)
    x = floats(rows or 5, 5)
    assert_close(in_onnx_runtime(path, {"x": x})[0], load(spec).predict(x))


def test_a_wrong_export_is_caught_and_not_written(tmp_path, monkeypatch):
    monkeypatch.setitem(elementwise._OPERATORS, "tanh", "Sin")
    spec = save(mlp(dtype="float32", loss=None, optimizer=None, training=None), tmp_path)
    outcome = command("--export", spec, "--out", tmp_path / "m.onnx")
    assert (outcome.status, "ONNX Runtime gives other results" in outcome.err) == (1, True)
    assert not (tmp_path / "m.onnx").exists()
