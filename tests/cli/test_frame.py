"""Version 0 specs print what Frame's own program printed."""

import json
import re

import pytest

from tests.training.support import BACKENDS, REFERENCE, TESTDATA, command, save

TINY = TESTDATA / "tiny_mlp.json"
TINY_LINES = """\
step 0 loss 0.43104
step 50 loss 0.153648
step 100 loss 0.0258455
step 150 loss 0.00294294
step 200 loss 0.000265567
step 250 loss 2.37954e-05
step 299 loss 2.4755e-06
final_loss 2.4755e-06
predictions = 0.489999 0.0145673 -0.847606 -0.278452 0.896275 0.760229 0.762946 0.742857
"""
NUMBER = re.compile(r"-?\d[\d.e+-]*")


def assert_same_lines(found, expected):
    assert NUMBER.sub("N", found) == NUMBER.sub("N", expected)
    found, expected = ([float(x) for x in NUMBER.findall(text)] for text in (found, expected))
    assert found == pytest.approx(expected, rel=1e-3, abs=1e-5)


def test_tiny_mlp_on_compiled_kernels(tmp_path):
    assert_same_lines(command("--run", TINY, "--threads", 1).succeeded().out, TINY_LINES)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("spec", sorted(TESTDATA.glob("frame-v0/*.json")), ids=lambda p: p.stem)
def test_recorded_output(spec, backend):
    found = command("--run", spec, "--backend", backend).succeeded().out
    assert_same_lines(found, spec.with_suffix(".out").read_text())


def test_check():
    assert command("--check", TINY).succeeded().out == "OK tiny_mlp\n"


def test_a_loss_that_is_not_finite_is_an_error():
    outcome = command("--run", TINY, *REFERENCE, "--set", "optimizer.learning_rate=1e6")
    assert "nan" not in outcome.failed("no longer finite at step").out


def test_a_layer_may_be_called_target(tmp_path):
    spec = json.loads(TINY.read_text().replace('"fc2"', '"target"'))
    assert_same_lines(command("--run", save(spec, tmp_path), *REFERENCE).out, TINY_LINES)


def test_with_out_there_is_a_run_folder_in_version_0(tmp_path):
    fields = command("--run", TINY, *REFERENCE, "--out", "run", "--json").json()
    assert fields["predictions"][0] == pytest.approx(0.489999, 1e-3)
    assert json.loads((tmp_path / "run/spec.json").read_text())["schema_version"] == 0
    assert_same_lines(command("--run", "run/spec.json", *REFERENCE).out, TINY_LINES)
