"""What every part of a spec is made of: strict Pydantic models, sizes, and a way to refuse."""

from dslc.options.base import OneOrMany, Options
from dslc.options.types import Count, Name, NonNegative, Positive, Probability, Size, Whole
from dslc_runtime.problems import OptionError

__all__ = [
    "Count",
    "Name",
    "NonNegative",
    "OneOrMany",
    "OptionError",
    "Options",
    "Positive",
    "Probability",
    "Size",
    "Whole",
]
