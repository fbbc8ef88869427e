"""Names, comments and sizes, as a C compiler reads them."""

import random
import subprocess

import pytest

from dslc import pipeline, sizes
from dslc.ir import Graph, ops
from dslc.targets.c import FLAGS, CTarget, c_comment, c_size, support_header
from tests.targets.languages import STRICT, use_c

NAMES = [
    *["int", "float", "restrict", "NAN", "INFINITY", "NULL", "errno", "linux", "Team", "team"],
    *["min", "span", "convert", "lanes", "sums", "i0", "f32x8", "load_f32x8", "ptrdiff_t", "WHOLE"],
    *["x", "X", "x_value", "", "7", "é", "猫", "a-b", "a b", "__attribute__", "isnan", "expf"],
]
TEXTS = [
    "*/ oops /*",
    "/*/",
    "ends in \\",
    "??/",
    "???)",
    "a\nb\r",
    "\u202e",
    "\0",
    "\ud800",
    "*\\\n/",
]


def output_of(source, compiler, folder):
    (folder / "main.c").write_text(source, encoding="utf-8")
    flags = [*FLAGS, "-march=native", *STRICT.split()]
    subprocess.run([compiler, *flags, "main.c", "-o", "main", "-lm"], cwd=folder, check=True)
    return subprocess.check_output(folder / "main", text=True)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_any_text_can_name_a_buffer_or_be_a_comment(compiler, tmp_path, monkeypatch):
    use_c(compiler, monkeypatch)
    a, b, c = (ops.input(name, [11], "float32") for name in "abc")
    (launch,) = pipeline.compile_graph(Graph({"y": ops.relu(a * b) + c})).launches
    functions = [
        CTarget().function(launch.kernel, f"kernel{n // 4}", NAMES[n : n + 4])
        for n in range(0, len(NAMES), 4)
    ]
    calls = [
        f'kernel{n}(x, x, x, y, (Team){{0, 1, NULL}}); printf("%g ", y[10]); y[10] = 0;'
        for n in range(len(functions))
    ]
    lines = [support_header(functions), "#include <stdio.h>", *(each.text for each in functions)]
    lines += [*map(c_comment, TEXTS), "int main(void) { float x[11] = {[10] = 3}, y[11];"]
    assert output_of("\n".join([*lines, *calls, "}\n"]), compiler, tmp_path) == "12 " * len(calls)


def test_sizes_have_the_same_values_in_c(tmp_path, monkeypatch):
    use_c("gcc", monkeypatch)
    choose = random.Random(0)

    def size(depth):
        if not depth:
            return choose.choice(
                [sizes.symbol("a", 8), sizes.symbol("b", 8), choose.randint(-9, 9)]
            )
        x, y = size(depth - 1), size(depth - 1)
        by = choose.choice([2, 7, sizes.symbol("b", 8)])
        return choose.choice([x + y, x - y, x * y, x // by, x % by, sizes.minimum(x, y)])

    drawn = [size(3) for _ in range(60)]
    lines = [support_header([]), "#include <stdio.h>", "int main(void) {"]
    lines += ["for (ptrdiff_t a = 1; a < 20; a += 6) for (ptrdiff_t b = 1; b < 12; b += 5) {"]
    lines += [f'printf("%td ", (ptrdiff_t)({c_size(each)}));' for each in drawn]
    points = [{"a": a, "b": b} for a in range(1, 20, 6) for b in range(1, 12, 5)]
    found = output_of("\n".join([*lines, "}}\n"]), "gcc", tmp_path).split()
    assert list(map(int, found)) == [sizes.value_of(x, point) for point in points for x in drawn]
