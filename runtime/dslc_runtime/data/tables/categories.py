"""Matching the texts of a table to the values that training saw."""

from collections.abc import Sequence

import numpy as np

from dslc_runtime.data.messages import warn
from dslc_runtime.data.spelling import folded
from dslc_runtime.data.tables.table import Cells
from dslc_runtime.data.target import sorted_names
from dslc_runtime.engine import Array


def values_in(texts: Sequence[str], codes: Array, cells: Cells) -> list[str]:
    """The texts that these rows hold, in sorted order."""
    values = sorted_names(texts[code] for code in np.unique(codes[codes >= 0]))
    spellings: dict[str | float, str] = {}
    for value in values:
        if (other := spellings.setdefault(loose_spelling(value), value)) != value:
            warn(
                f"{cells.table.title}, column {cells.name!r}: {other!r} and {value!r} count as "
                "different values; spell them alike if they are one"
            )
    return values


def places_in(values: Sequence[str], texts: Sequence[str], loosely: bool = True) -> Array:
    """Each text's place among the values, or -1. A last -1 serves the code of a gap.

    A text that is not there takes the one value that is the same number or, `loosely`, that
    differs only in case or spacing.
    """
    key = loose_spelling if loosely else as_number
    exact = {value: place for place, value in enumerate(values)}
    near: dict[str | float, int] = {}
    if any(text not in exact for text in texts):
        for value, place in exact.items():
            near[key(value)] = -1 if key(value) in near else place
    places = [exact[text] if text in exact else near.get(key(text), -1) for text in texts]
    return np.array([*places, -1], np.int32)


def loose_spelling(text: str) -> str | float:
    return as_number(folded(text).removesuffix("."))


def as_number(text: str) -> str | float:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return text
    return number if abs(number) < 2**53 else text
