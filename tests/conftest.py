import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Test processes run side by side, and idle thread pools that spin would slow each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # many tests start the command anew
os.environ.setdefault("DSLC_CACHE_DIR", str(Path(__file__).parents[1] / ".kernel_cache"))
