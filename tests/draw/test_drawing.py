"""`--graph`, read back from what Graphviz makes of it."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from dslc import pipeline
from dslc.cli.opening import shown
from dslc.driver.opening import open_source
from dslc.ir.primitives.call import Fused
from tests.onnx.building import one_node, saved
from tests.training.support import REFERENCE, TESTDATA, command, generated, mlp, save

pytestmark = pytest.mark.skipif(shutil.which("dot") is None, reason="Graphviz is not installed")

NAMES = ['a"b', "{x|y}", "<b>&amp;</b>", "back\\N\\", "]]> -> n0;", "层", "'", "a\\nb"]


def texts(model, folder, *options):
    command("--graph", model, "--out", folder / "g.svg", *options).succeeded()
    return [x.text for x in ElementTree.parse(folder / "g.svg").findall(".//{*}text")]


def layout(model, *options):
    dot = command("--graph", model, *options).succeeded().out
    done = subprocess.run(
        ["dot", "-Tdot_json"], input=dot.encode(), capture_output=True, check=True
    )
    return json.loads(done.stdout)


def named(names):
    layers = [{"name": name, "kind": "linear", "out_features": 2} for name in names]
    return mlp(between=layers, data=generated())


@pytest.mark.parametrize("options", [(), ("--program", "predict")])
def test_any_name_is_drawn_as_it_is(options, tmp_path):
    assert set(NAMES) <= set(texts(save(named(NAMES), tmp_path), tmp_path, *options))


def test_names_that_cannot_be_shown_still_give_a_drawing(tmp_path):
    spec = save(named([" ", "a\nb\x01", "x" * 200]), tmp_path)
    assert "a\ufffdb\ufffd" in texts(spec, tmp_path)
    assert "a\ufffdb\ufffd" in texts(spec, tmp_path, "--after", "fusion")


def test_an_onnx_file_with_awkward_names(tmp_path):
    model, _ = one_node("Relu", 14, [[1.0]])
    model.graph.node[0].output[0] = model.graph.output[0].name = '"}{<'
    assert {"Relu", '"}{<', "x0"} <= set(texts(saved(model, tmp_path), tmp_path))


def test_a_repeated_block_is_drawn_once_and_stays_connected(tmp_path):
    found = texts(TESTDATA / "smollm2.json", tmp_path)
    assert found.count("attention") == 1
    assert any("(× 30)" in text for text in found)
    assert "smollm2: 134,515,008 parameters" in found
    assert len(layout(TESTDATA / "smollm2.json")["edges"]) == 11  # a chain of 10, and two skips


def test_each_kernel_is_a_cluster():
    spec = TESTDATA / "tiny_mlp.json"
    fused = shown(open_source(spec), None, lambda graph: pipeline.optimize(graph, "fusion"))
    kernels = sum(isinstance(node.op, Fused) for node in fused.nodes)
    clusters = [x for x in layout(spec, "--after", "fusion")["objects"] if "nodes" in x]
    assert kernels / 2 < len(clusters) <= kernels  # one that only copies has nothing to draw


def test_formats(tmp_path, monkeypatch):
    spec = TESTDATA / "tiny_mlp.json"
    command("--graph", spec, "--out", tmp_path / "g.png").succeeded()
    assert (tmp_path / "g.png").read_bytes().startswith(b"\x89PNG")
    assert ".dot, .svg, .png" in command("--graph", spec, "--out", tmp_path / "g.gif").err
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "needs Graphviz" in command("--graph", spec, "--out", tmp_path / "g.svg").err
    command("--graph", spec, "--out", tmp_path / "g.dot").succeeded()


def test_the_report_has_the_picture(tmp_path):
    spec = save(mlp(data=generated()), tmp_path)
    command("--run", spec, "--out", tmp_path / "run", *REFERENCE).succeeded()
    assert "data:image/svg+xml;base64" in (tmp_path / "run" / "report.html").read_text("utf-8")
