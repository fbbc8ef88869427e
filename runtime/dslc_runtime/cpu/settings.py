"""What the environment can set."""

import os


def is_checked() -> bool:
    """Whether kernels test every access against its buffer, and the arena starts as NaN."""
    return os.environ.get("DSLC_CHECKED", "0") != "0"
