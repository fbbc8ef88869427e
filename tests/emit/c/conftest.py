import shutil

import pytest


@pytest.fixture(autouse=True)
def every_test_builds(in_a_scratch_folder):
    """A command with no --out writes under the working folder."""


@pytest.fixture(autouse=True, scope="session")
def tools():
    if not (shutil.which("cc") and shutil.which("make")):
        pytest.skip("needs a C compiler and make")
