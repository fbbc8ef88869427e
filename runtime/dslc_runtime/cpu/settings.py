"""What the environment can set."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("DSLC_CACHE_DIR") or platformdirs.user_cache_path("dslc"))


def is_checked() -> bool:
    """Whether kernels test every access against its buffer, and the arena starts as NaN."""
    return os.environ.get("DSLC_CHECKED", "0") != "0"
