"""The short cut from a kernel's syntax to LLVM, against Numba's own compiler."""

import linecache

import numpy as np
import pytest
from numba.core.errors import TypingError

from dslc.autodiff import gradients
from dslc.ir import Graph
from dslc_runtime.cpu import cache, language
from dslc_runtime.cpu.kernel import Launch, kernel
from dslc_runtime.cpu.launcher import run_now
from dslc_runtime.cpu.native import compiler, translating
from tests.ir.random_graphs import RandomGraph
from tests.targets.running import run


@pytest.fixture
def left_to_numba(tmp_path, monkeypatch):
    """The names of the functions that Numba compiles from now on."""
    names, lower = [], compiler.lowered_by_numba

    def noting(function, *arguments):
        names.append(function.__name__)
        return lower(function, *arguments)

    monkeypatch.setattr(compiler, "lowered_by_numba", noting)
    forget_kernels(tmp_path / "first", monkeypatch)
    return names


def forget_kernels(folder, monkeypatch):
    monkeypatch.setenv("DSLC_CACHE_DIR", str(folder))
    monkeypatch.setattr(cache.code_cache(), "_addresses", {})
    monkeypatch.setattr(cache.code_cache(), "_linker", cache.CodeCache()._linker)


def kernel_of(body, file):
    file.write_text(f"@kernel()\ndef edited(y: int64, a: int, b: int, team):\n{body}\n")
    linecache.checkcache(str(file))
    scope = {"kernel": kernel, **vars(language)}
    exec(compile(file.read_text(), str(file), "exec"), scope)
    return scope["edited"]


def result_of(compiled, a, b):
    y = np.zeros(1, np.int64)
    run_now(Launch(compiled, (y,), (), (a, b)))
    return int(y[0])


PLAIN = {
    "rounding down": "x = (a - 9) // b * 100 + (a - 9) % b + a // -b * 1000",
    "a carried value": "x = 1\nfor i in range(a - b, 9, 2):\n    x = x * 2 + i",
    "one branch": "x = a\nfor i in range(b):\n    if i % 2:\n        x = x + i\n    x = -x",
    "a counter that is set": "x = 0\nfor i in range(a):\n    i = i * 2\n    x = x + i",
    "a counter after its loop": "x = 7\nfor x in range(a):\n    pass",
    "a break": "x = a\nwhile True:\n    x += b\n    if x > 20 and x % 4 == 1:\n        break",
    "choices": "x = (a or b) * 100 + (a and b) + (b if a > b else -b) * 10",
}
NOT_PLAIN = {
    "set only in a branch": "if b:\n    x = a",
    "two types": "x = a\nif b > 2:\n    x = 2.0",
    "a falling range": "x = 0\nfor i in range(a, 0, -2):\n    x = x * 3 + i",
    "an else": "if a < b:\n    x = 1\nelse:\n    x = 2",
}


@pytest.mark.parametrize("name", PLAIN | NOT_PLAIN)
def test_kernels_compute_what_python_does(name, left_to_numba, tmp_path):
    text = (PLAIN | NOT_PLAIN)[name]
    lines = [*text.splitlines(), "store(y, 0, constant(int64, x))"]
    compiled = kernel_of("\n".join(f"    {line}" for line in lines), tmp_path / "kernels.py")
    for a, b in [(0, 1), (5, 3), (12, 5)]:
        exec(text, scope := {"a": a, "b": b})
        assert result_of(compiled, a, b) == scope["x"]
    assert left_to_numba == ["edited"] * (name in NOT_PLAIN)


def test_numba_says_what_is_wrong_with_a_faulty_kernel(tmp_path):
    with pytest.raises(TypingError, match="load"):
        result_of(kernel_of("    store(y, 0, load(y))", tmp_path / "kernels.py"), 0, 0)


def test_a_file_that_changed_after_its_import_is_not_believed(left_to_numba, tmp_path):
    file = tmp_path / "kernels.py"
    compiled = kernel_of("    store(y, 0, constant(int64, 1))", file)
    file.write_text(file.read_text().replace(" 1)", " 2)"))
    assert result_of(compiled, 0, 0) == 1


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 20))]
)
def test_generated_kernels_are_plain_and_have_numbas_bits(
    seed, left_to_numba, tmp_path, monkeypatch
):
    case = RandomGraph(seed, dtype="float32")
    grads = zip(case.inputs, gradients(case.loss, case.inputs), strict=True)
    graph = Graph({"loss": case.loss} | {x.op.name: x - grad * 0.1 for x, grad in grads})
    ours = run(graph, case.values)
    assert not left_to_numba

    def refuse(code):
        raise translating.NeedsNumba

    monkeypatch.setattr(translating, "_syntax_of", refuse)
    forget_kernels(tmp_path / "second", monkeypatch)
    np.testing.assert_equal(run(graph, case.values), ours)
    assert left_to_numba
