"""What every part of a spec is made of: strict Pydantic models, sizes and located errors."""

from dslc.options.base import OneOrMany, Options
from dslc.options.problems import (
    JsonPath,
    OptionError,
    Problem,
    SpecError,
    did_you_mean,
    format_path,
)
from dslc.options.types import Count, Name, NonNegative, Positive, Probability, Size, Whole

__all__ = [
    "Count",
    "JsonPath",
    "Name",
    "NonNegative",
    "OneOrMany",
    "OptionError",
    "Options",
    "Positive",
    "Probability",
    "Problem",
    "Size",
    "SpecError",
    "Whole",
    "did_you_mean",
    "format_path",
]
