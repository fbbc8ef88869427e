"""Reading, splitting and preprocessing data, and writing predictions."""

from dslc_runtime.data.request import Input, Need, Request, Settings
from dslc_runtime.data.split import Entry, Scaling, Split

__all__ = ["Entry", "Input", "Need", "Request", "Scaling", "Settings", "Split"]
