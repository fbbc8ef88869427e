"""Generated source is kept between runs, and never serves another program."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import dslc
from dslc import pipeline, sizes
from dslc.backends import get_backend
from dslc.emit import cache
from dslc.ir import Graph, layer_scope, ops
from dslc.ir.fingerprint import fingerprint
from dslc.ir.text import format_graph, parse_graph
from dslc_runtime.engine import Call
from dslc_runtime.execution import caching
from tests.training.support import COMMAND, generated, mlp, process, save

DROPOUT = {"name": "drop", "kind": "dropout", "p": 0.1}
ADAMW = {"kind": "adamw", "clip_grad_norm": 1.0, "schedule": {"kind": "cosine", "warmup_steps": 2}}
SPEC = mlp(between=[DROPOUT], optimizer=ADAMW, data=generated())


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """The graphs that went through the passes. Source starts from an empty cache of its own."""
    graphs, compile_graph = [], pipeline.compile_graph

    def counted(graph, *target):
        graphs.append(graph)
        return compile_graph(graph, *target)

    class OwnStore(caching.StoredCode):
        read = in_folder(tmp_path, caching.StoredCode.read)
        write = in_folder(tmp_path, caching.StoredCode.write)

    monkeypatch.setattr(pipeline, "compile_graph", counted)
    monkeypatch.setattr(cache, "store", OwnStore())
    return graphs


def in_folder(folder, method):
    def moved(*arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DSLC_CACHE_DIR", str(folder))
            return method(*arguments)

    return moved


def losses(*overrides, backend="cpu"):
    model = dslc.load(SPEC, overrides=overrides, backend=backend, threads=1)
    return model.fit().losses


def run(build, **values):
    engine = get_backend("cpu", 1).engine(lambda _: build())
    return engine.run(Call("main", tuple(values.items())))["y"]


def test_numbers_that_shape_nothing_run_no_pass(compiled):
    first = losses()
    assert compiled
    compiled.clear()
    assert losses() == first
    others = [
        "optimizer.learning_rate=0.02",
        "optimizer.weight_decay=0.3",
        "optimizer.betas=[0.5, 0.6]",
        "optimizer.clip_grad_norm=0.01",
        "optimizer.schedule.warmup_steps=5",
        "layers.1.p=0.4",
        "loss.weight=3",
        "training.seed=7",
        "training.steps=9",
        "data.rows=43",
    ]
    np.testing.assert_allclose(losses(*others), losses(*others, backend="reference"), rtol=1e-9)
    assert not compiled


@pytest.mark.parametrize("change", ["layers.0.activation=relu", "layers.1.p=0", "loss.kind=l1"])
def test_a_change_of_structure_is_compiled(compiled, change):
    losses()
    np.testing.assert_allclose(losses(change), losses(change, backend="reference"), rtol=1e-9)


def test_damaged_entries_are_made_again(compiled, tmp_path):
    first, count = losses(), len(compiled)
    for damage in (lambda x: b"", lambda x: x[:-9], lambda x: x[:40] + b"damage" + x[46:]):
        for entry in tmp_path.iterdir():
            entry.write_bytes(damage(entry.read_bytes()))
        compiled.clear()
        assert (losses(), len(compiled)) == (first, count)


def test_constants_come_back_and_tell_programs_apart(compiled):
    for middle in (1.0, 2.0, 1.0, 2.0):
        values = np.r_[np.zeros(2000), middle, np.zeros(2000)]  # whose text hides the middle
        y = run(
            lambda values=values: Graph({"y": ops.constant(values) + ops.input("x", (), float)})
        )
        np.testing.assert_array_equal(y, values)
    assert len(compiled) == 2


def test_large_constants_are_not_copied_into_the_cache(compiled, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_CONSTANT_BYTES", 100)
    run(lambda: Graph({"y": ops.constant(np.arange(4001.0)) + ops.input("x", (), float)}))
    assert compiled and not list(tmp_path.iterdir())


def test_source_serves_only_the_sizes_that_the_passes_allowed(compiled, monkeypatch):
    def build():
        return Graph({"y": ops.iota(sizes.named("n", 8))})

    def doubled_if_long(graph):
        y = graph.outputs["y"]
        return Graph({"y": y + y}) if y.size > 4 else graph

    monkeypatch.setattr(pipeline, "canonicalize", doubled_if_long)
    for n in (6, 3, 7, 3, 6):
        np.testing.assert_array_equal(run(build, n=n), np.arange(n) * (2 if n > 4 else 1))
    assert len(compiled) == 2


def test_what_another_packages_pass_does_is_part_of_the_key(compiled, monkeypatch):
    factor = 1

    def scaled(graph):
        return Graph({"y": graph.outputs["y"] * factor})

    monkeypatch.setattr(pipeline, "_plugin_passes", lambda: {"scaled": scaled})
    for factor in (2, 3):
        assert run(lambda: Graph({"y": ops.iota(3)})).tolist() == [0, factor, 2 * factor]


def test_the_processor_and_the_target_are_part_of_the_key(monkeypatch):
    graph, cuda = Graph({"y": ops.iota(3)}), get_backend("cuda")
    keys = [cache.key_of(graph, x) for x in (pipeline.CPU, cuda.target(), cuda.target(tf32=True))]
    other = replace(cache.host(), features="+sse2")
    monkeypatch.setattr(cache, "host", lambda: other)
    keys.append(cache.key_of(graph, pipeline.CPU))
    assert len(set(map(ascii, keys))) == 4


def test_a_fingerprint_tells_apart_what_compares_or_prints_alike():
    def in_layer(name):
        with layer_scope(name):
            return ops.iota(3)

    x, y = ops.input("x", (), float), ops.input("y", (), float)
    nodes = [
        *(ops.full((), zero, dtype) for zero in (0.0, -0.0) for dtype in (np.float32, float)),
        *(ops.iota(sizes.symbol("n", typical, 1)) for typical in (8, 64)),
        *(in_layer("a"), in_layer("b"), x - y, y - x),
    ]
    graphs = [Graph({"out": node}) for node in nodes]
    assert len(set(map(fingerprint, graphs))) == len(graphs)
    for graph in graphs:
        assert fingerprint(parse_graph(format_graph(graph))) == fingerprint(graph)


@pytest.mark.slow
def test_processes_share_source_until_the_compiler_is_edited(tmp_path, monkeypatch):
    copy = shutil.copytree(Path(dslc.__file__).parent, tmp_path / "dslc")
    monkeypatch.setenv("DSLC_CACHE_DIR", str(tmp_path / "cache"))

    def entries_after_a_run(hash_seed):
        monkeypatch.setenv("PYTHONHASHSEED", str(hash_seed))
        process(*COMMAND, "--run", save(SPEC, tmp_path), cwd=tmp_path).succeeded()
        return len(list((tmp_path / "cache").glob("p*")))

    count = entries_after_a_run(1)
    assert entries_after_a_run(2) == count > 0
    with (copy / "passes/fusion.py").open("a") as file:
        file.write("# edited\n")
    assert entries_after_a_run(3) == 2 * count
