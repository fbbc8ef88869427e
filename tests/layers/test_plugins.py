"""Another package adds a kind through an entry point. Its code is the manual's example."""

import re
import sys

import jsonschema
import numpy as np
import pytest

from dslc.layers import registry
from dslc.spec import json_schema
from dslc_runtime.errors import DslcError
from tests.spec.generated import ROOT
from tests.spec.helpers import model_of, network, refusal, run


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(entry_point):
        page = (ROOT / "help/language.md").read_text("utf-8")
        (tmp_path / "my_layers.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
        metadata = tmp_path / "my_layers-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text("Name: my_layers\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[dslc.layers]\n{entry_point}\n")
        monkeypatch.syspath_prepend(tmp_path)
        registry._entry_points.cache_clear()

    yield install
    registry._entry_points.cache_clear()
    sys.modules.pop("my_layers", None)


def test_an_added_kind_builds_and_is_checked_like_any_other(install):
    install("prelu = my_layers:Prelu")
    spec = network({"kind": "prelu", "slope": 0.5})
    found = run(model_of(spec), x=np.float32([[-4, -1, 0, 2]]))["0"]
    assert found.tolist() == [[-2, -0.5, 0, 2]]
    jsonschema.Draft202012Validator(json_schema()).validate(spec)
    assert "did you mean 'slope'?" in refusal(network({"kind": "prelu", "slop": 0.5}))
    assert "did you mean 'prelu'?" in refusal(network({"kind": "prelu_"}))


@pytest.mark.parametrize("target", ["my_layers:Absent", "my_layers:Literal"])
def test_a_broken_entry_point_is_named_and_harms_only_its_own_kind(install, target):
    install(f"prelu = {target}")
    assert model_of(network({"kind": "relu"})).summary(3)[0].shape == (3, 4)
    with pytest.raises(DslcError, match=target):
        model_of(network({"kind": "prelu"}))
