"""model.h, as a program of the user's own calls it."""

import re
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest

from dslc import pipeline
from dslc.driver.job import Job
from dslc.driver.opening import open_source
from dslc.emit.c.workspace import plan_workspace, stride
from dslc.kernels.program import lifetimes
from dslc.sizes import value_of
from dslc.targets.c import FLAGS, CTarget
from tests.emit.c.building import (
    SANITIZED,
    STRICT,
    assert_predicts_alike,
    assert_same_text,
    emit,
    make,
    run,
)
from tests.training.support import (
    REFERENCE,
    ROOT,
    TESTDATA,
    command,
    generated,
    mlp,
    process,
    save,
)

MANUAL = ROOT / "help/emitted.md"
ODD_NAMES = ["*/ #error\n??/", "class", "memory", "errno", "层", "9", "n_rows", "f32x8", "a\\"]


@pytest.fixture(scope="module")
def penguins(tmp_path_factory):
    home = tmp_path_factory.mktemp("penguins")
    short = ("--set", "training.epochs=5")
    command(
        "--run", TESTDATA / "penguins.json", *short, *REFERENCE, "--out", home / "run"
    ).succeeded()
    emit(home / "run", home / "gen", "--vector-bytes", 32)
    return home


def compiled(source, *projects, flags=SANITIZED):
    Path("main.c").write_text(source)
    files = [each / name for each in projects for name in ("model.c", "weights.c")]
    process("cc", *FLAGS, *flags.split(), "main.c", *files, "-lm", "-o", "main").succeeded()
    return Path("main").absolute()


def blocks_of_c():
    return re.findall(r"```c\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)


def test_the_manuals_program_works_in_c_and_in_cpp(penguins):
    (program,) = (each for each in blocks_of_c() if "int main" in each)
    assert len(program.splitlines()) <= 10
    shutil.copytree(penguins / "gen", "gen")
    assert run(compiled(program, Path("gen"))).succeeded().out == "Gentoo\n"
    if shutil.which("c++"):
        make(Path("gen"), "model.o", "weights.o", flags="-O0")
        objects = ("gen/model.o", "gen/weights.o")
        process(
            "c++", *STRICT.split(), "-pedantic", "-xc++", "main.c", "-xnone", *objects
        ).succeeded()
        assert run(Path("a.out").absolute()).out == "Gentoo\n"


def test_the_manuals_excerpts_are_real(penguins):
    source = "\n".join(map(str.strip, (penguins / "gen/model.c").read_text().splitlines()))
    excerpts = [each for each in blocks_of_c() if "int main" not in each]
    assert excerpts
    for excerpt in excerpts:
        assert "\n".join(map(str.strip, excerpt.splitlines())) in source


@pytest.mark.skipif(not shutil.which("nm"), reason="needs binutils")
def test_it_has_a_prefix_and_neither_state_nor_allocation(penguins):
    project = make(
        shutil.copytree(penguins / "gen", Path("gen")), "model.o", "weights.o", flags="-O0 -fno-pie"
    )
    listed = process("nm", "-P", project / "model.o", project / "weights.o").succeeded().out
    symbols = [line.split()[:2] for line in listed.splitlines() if not line.endswith(":")]
    assert not [name for name, kind in symbols if kind in "bBdDC"]
    assert all(name.startswith("penguins_") for name, kind in symbols if kind in "TR")
    needed = {name for name, kind in symbols if kind == "U"}
    assert needed and not needed & {"malloc", "calloc", "aligned_alloc", "free", "printf", "fopen"}


def test_two_models_train_in_exactly_the_memory_that_they_ask_for(tmp_path):
    """One is named as its own header would be, and the other as a word of the fixed files."""
    recurrent = [
        {"kind": "reshape", "shape": ["batch", 7, 1]},
        {"kind": "gru", "hidden_size": 3},
        {"kind": "flatten"},
    ]
    for name, between in {"model": recurrent, "read": []}.items():
        spec = mlp(1, dtype="float32", between=between, data=generated())
        spec["model"]["name"] = name
        emit(save(spec, tmp_path), name, "--vector-bytes", 16 * (name == "model"))
    source = """
        #include <assert.h>
        #include <stdlib.h>
        #include "model/model.h"
        #include "read/model.h"
        int main(void) {
            static float x[40 * 5] = {1, 2, 3}, y[40] = {1};
            model_weights weights = model_builtin_weights;
            model_training training;
            model_start_training(&training);
            float first = 0;
            for (int rows = 1; rows <= 40; rows++) {
                size_t bytes = MODEL_STEP_MEMORY(rows, 1);
                char *block = malloc(bytes + rows), *memory = block + rows;
                assert(model_step(&weights, &training, x, y, rows, memory, bytes - 1, NULL) ==
                       MODEL_SHORT_OF_MEMORY);
                assert(!model_step(&weights, &training, x, y, rows, memory, bytes, NULL));
                if (rows == 1) first = training.loss;
                free(block);
            }
            assert(training.step == 40 && training.loss < first);
            char memory[READ_MODEL_PREDICT_MEMORY(2, 1)];
            const read_model_weights *other = &read_model_builtin_weights;
            assert(read_model_predict(other, x, y, 0, memory, sizeof memory, NULL) ==
                   READ_MODEL_BAD_SIZE);
            return read_model_predict(other, x, y, 2, memory, sizeof memory, NULL);
        }"""
    run(compiled(textwrap.dedent(source), Path("model"), Path("read"))).succeeded()


def test_names_stay_text(tmp_path):
    first, *others = ODD_NAMES
    layers = [{"name": name, "kind": "linear", "out_features": 3} for name in others]
    spec = mlp(inputs=[{"name": first, "shape": ["batch", 5]}], layers=layers, outputs=others[::-1])
    spec["model"]["name"] = f"$(error) {first}"
    spec["data"] = generated()
    spec["data"]["train"][first] = spec["data"]["train"].pop("x")
    emit(path := save(spec, tmp_path), "gen")
    project = make(tmp_path / "gen")
    expected = command("--run", path, *REFERENCE, "--out", "python").succeeded()
    assert_same_text(run(project / "train", "--out", "c").succeeded().out, expected.out)
    np.save("x.npy", np.ones((2, 5)))
    weights = ["--weights", "c/weights.safetensors"]
    assert_predicts_alike(project, path, f"{first}=x.npy", options=weights)
    if shutil.which("c++"):
        process("c++", *STRICT.split(), "-fsyntax-only", "-xc++", project / "model.h").succeeded()


def test_a_small_model_is_short_and_carries_only_what_it_uses():
    emit(TESTDATA / "tiny_mlp.json", "gen")
    assert len(Path("gen/model.c").read_text().splitlines()) < 400
    carried = {path.stem for path in Path("gen/commands").iterdir()}
    assert "trainer" in carried and not carried & {"lbfgs", "dates", "categories", "variations"}


@pytest.mark.parametrize("name", ["language_model", "lstm"])
def test_buffers_that_are_needed_together_never_overlap(name):
    job = Job(open_source(TESTDATA / f"examples/{name}.json"))
    program = pipeline.compiler(job.build, CTarget())(job.step_program()).value
    workspace, spans = plan_workspace(program), lifetimes(program)
    chance = np.random.default_rng(0)
    for rows in (1, 2, 7, 64, 1001):
        sizes, base = {"n_rows": rows}, int(chance.integers(64))
        buffers = [
            (start - start % 64, value_of(place.type.nbytes, sizes), *spans[place])
            for place, offset in workspace.offsets.items()
            for copy in range(place.count or 1)
            for start in [base + value_of(offset + copy * stride(place), sizes)]
        ]
        starts, lengths, firsts, lasts = np.array(buffers).T
        ends = starts + lengths
        assert base <= starts.min() and ends.max() <= base + value_of(workspace.bytes, sizes)
        share_bytes = (starts[:, None] < ends) & (starts < ends[:, None])
        share_time = (firsts[:, None] <= lasts) & (firsts <= lasts[:, None])
        assert (share_bytes & share_time).sum() == len(buffers) < share_bytes.sum()
