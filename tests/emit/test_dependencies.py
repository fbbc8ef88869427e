"""A project runs on the libraries that it lists and the modules that it carries, and no others."""

import json
import os
import re
import sys
import tomllib
from importlib import metadata

import numpy as np
import pandas as pd
import pytest

import dslc
from tests.training.support import REFERENCE, TESTDATA, command, process

RELEASE = TESTDATA / "release-1"
BASICS = {"numba", "numpy", "safetensors"}
DECODER = {"beautifulsoup4"}

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


class Project:
    def __init__(self, model, folder, *options):
        self.path, self._libraries = folder / "gen", folder / "libraries"
        command("--emit", model, "--out", self.path, *options).succeeded()
        listed = tomllib.loads((self.path / "pyproject.toml").read_text())["project"]
        self.required = {re.split(r"[^\w-]", each)[0] for each in listed["dependencies"]}
        self.extras = set(listed["optional-dependencies"])
        self._libraries.mkdir()
        indirect = ["llvmlite", *["soupsieve", "typing_extensions"] * (self.required >= DECODER)]
        for name in [*self.required, *indirect]:
            self.install(name)

    def install(self, name):
        distribution = metadata.distribution(name)
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            (self._libraries / top).symlink_to(distribution.locate_file(top))

    def python(self, *arguments):
        """`-S` hides the environment's own packages."""
        path = os.pathsep.join(map(str, [self._libraries, self.path]))
        return process(sys.executable, "-S", *arguments, env=os.environ | {"PYTHONPATH": path})

    def script(self, name, *arguments):
        return self.python(self.path / name, *arguments, "--threads", 1)

    def carries(self, part):
        return (self.path / "dslc_runtime" / part).exists()


def test_the_smallest_project_needs_three_libraries(tmp_path):
    spec = TESTDATA / "tiny_mlp.json"
    project = Project(spec, tmp_path)
    assert project.required == BASICS
    assert project.extras == {"bfloat16", "encodings", "mpi", "parquet"}
    for part in ("cuda", "data/image_decoding.py", "data/tables/features.py", "training/lbfgs.py"):
        assert not project.carries(part)
    assert "No module named" in project.python("-c", "import pydantic").err

    settings = ["training.seed=3", "training.steps=60", "optimizer.learning_rate=0.02"]
    ours = command("--run", spec, "--threads", 1, *(f"--set={each}" for each in settings))
    options = ("--seed", 3, "--steps", 60, "--learning-rate", 0.02, "--out", "run")
    assert project.script("train.py", *options).succeeded().out == ours.succeeded().out

    rows = pd.DataFrame(np.random.default_rng(0).random((8, 4)), columns=list("abcd"))
    rows.to_csv("rows.csv", index=False)
    expected = command("--predict", "run", "--input", "rows.csv").succeeded().out
    given = ("predict.py", "--run", "run", "--input")
    assert project.script(*given, "rows.csv").succeeded().out == expected
    rows.to_csv("wide.csv", index=False, encoding="utf-16")
    project.script(*given, "wide.csv").failed("gen[encodings]")
    pytest.importorskip("duckdb").from_df(rows).write_parquet("rows.parquet")
    project.script(*given, "rows.parquet").failed("needs the package duckdb", "gen[parquet]")
    project.install("duckdb")
    assert project.script(*given, "rows.parquet").succeeded().out == expected


@pytest.mark.parametrize(
    ("name", "rows", "libraries"),
    [
        ("classifier", "new_plants.csv", DECODER),
        ("images", "new_stripes", {"pillow"}),
        pytest.param("forecast", "new_sales.csv", DECODER, marks=pytest.mark.slow),
        pytest.param("vocabulary", "new_ratings.csv", DECODER, marks=pytest.mark.slow),
        pytest.param("text", "new_words.txt", DECODER, marks=pytest.mark.slow),
        pytest.param("phases", "new_points.npy", set(), marks=pytest.mark.slow),
    ],
)
def test_each_kind_of_data_brings_its_own(name, rows, libraries, tmp_path):
    spec = RELEASE / f"specs/{name}.json"
    project = Project(spec, tmp_path)
    assert project.required == BASICS | libraries
    assert project.carries("data/tables/loading.py") == rows.endswith(".csv")
    found = project.script("train.py", "--out", "run", "--seed", 11, "--json").json()
    expected = command("--run", spec, *REFERENCE, "--set", "training.seed=11", "--json").json()
    np.testing.assert_allclose(found["losses"], expected["losses"], 1e-3)
    given = ("--input", RELEASE / "data" / rows)
    printed = project.script("predict.py", "--run", "run", *given).succeeded().out
    assert printed == command("--predict", "run", *given, "--threads", 1).succeeded().out


def test_a_parquet_table_brings_duckdb(tmp_path):
    duckdb = pytest.importorskip("duckdb")
    duckdb.read_csv(str(RELEASE / "data/plants.csv")).write_parquet("plants.parquet")
    source = f"data.train={tmp_path / 'plants.parquet'}"
    project = Project(RELEASE / "specs/classifier.json", tmp_path, "--set", source)
    assert project.required == BASICS | DECODER | {"duckdb"}
    assert project.script("train.py", "--steps", 2, "--json").json()["steps"] == 2


def test_a_project_that_only_predicts_has_no_trainer(tmp_path):
    pytest.importorskip("onnx")
    project = Project(RELEASE / "exported/classifier.onnx", tmp_path)
    assert project.required == BASICS | DECODER
    assert not any(map(project.carries, ["training", "report", "data/arrays.py", "../plan.py"]))
    project.python(project.path / "selftest.py").succeeded()
    project.script("predict.py", "--input", RELEASE / "data/new_plants.csv").succeeded()


def test_other_data_than_it_was_emitted_for_is_refused(tmp_path):
    project = Project(RELEASE / "specs/blocks.json", tmp_path)
    with (project.path / "plan.py").open("a") as plan:
        plan.write("SETTINGS['data']['train'] = 'plants.csv'")
    project.script("train.py").failed("another kind of data", "emit it again")


PROGRAM = """
import json, sys
import model, kernels
from predict import classify, load, outputs, predict
rows, other_run = json.loads(sys.argv[1]), load(sys.argv[2], threads=1)
found = predict(rows), predict(rows[0]), classify(rows), *outputs(rows).values()
print(json.dumps([x.tolist() for x in (*found, other_run.predict(rows))]))
"""


def test_a_program_imports_it_beside_its_own_model_py(tmp_path):
    spec = RELEASE / "specs/classifier.json"
    for seed in (1, 2):
        command("--run", spec, *REFERENCE, "--out", seed, "--set", f"training.seed={seed}")
    project = Project("1", tmp_path)
    for name in ("model", "kernels"):
        (tmp_path / f"{name}.py").write_text("")
    table = pd.read_csv(RELEASE / "data/new_plants.csv")
    rows = json.loads(table.to_json(orient="records"))
    scores, first, classes, output, other = project.python(
        "-c", PROGRAM, json.dumps(rows), "2"
    ).json()
    one, two = (dslc.load(run, backend="reference") for run in "12")
    assert classes == one.classify(table).tolist()
    expected = one.predict(table)
    for found, wanted in [(scores, expected), (output, expected), (first, expected[:1])]:
        np.testing.assert_allclose(found, wanted, atol=1e-5)
    np.testing.assert_allclose(other, two.predict(table), atol=1e-5)
