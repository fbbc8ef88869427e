import pytest


@pytest.fixture(autouse=True)
def every_test_runs(in_a_scratch_folder):
    """A run with no --out writes under the working folder."""
