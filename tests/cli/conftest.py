import pytest


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    """A run with no --out writes under the working folder."""
    monkeypatch.chdir(tmp_path)
