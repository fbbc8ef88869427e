"""Runs one graph on a backend, and compares it with the interpreter."""

import numpy as np

from dslc.backends import get_backend
from dslc.ir.interpreter import evaluate
from dslc.pipeline import generate


def generated(graph):
    return generate(lambda _: graph, ["step"])


def run(graph, values, backend="cpu", threads=1, times=1):
    """Every output after `times` runs, state among them."""
    engine = get_backend(backend, threads).engine(lambda _: graph)
    for name, array in values.items():
        engine.write(name, array)
    outputs = engine.run("main", times)
    return {name: outputs[name] if name in outputs else engine.read(name) for name in graph.outputs}


def assert_matches_interpreter(graph, values, tolerance=1e-9, backend="cpu", threads=1, times=1):
    state = dict(values)
    for _ in range(times):
        expected = evaluate(graph, state)
        state |= expected
    for name, actual in run(graph, values, backend, threads, times).items():
        scale = np.abs(expected[name][np.isfinite(expected[name])].astype(float)).max(initial=1)
        np.testing.assert_allclose(
            actual,
            expected[name],
            rtol=tolerance,
            atol=tolerance * scale,
            err_msg=name,
            strict=True,
        )
