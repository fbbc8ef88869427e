"""Noticing numbers such as -999 that stand for a gap."""

import numpy as np

from dslc_runtime.data.messages import warn
from dslc_runtime.data.tables.table import Cells
from dslc_runtime.engine import Array

_PATTERNS = [
    *("9" * digits + fraction for digits in range(2, 11) for fraction in ("", ".9", ".99", ".999")),
    *(digit * digits for digit in "87" for digits in range(3, 8)),
    *("9" * digits + last for digits in range(2, 6) for last in "87"),
    *("32767", "32768", "65535", "2147483647", "2147483648", "1e20", "999.25"),
]
# By their float32 values, so that they are found in columns of any precision.
_USUAL = {float(np.float32(text)) * sign for text in _PATTERNS for sign in (1, -1)}
_FEWEST_OTHERS = 3


def warn_of_sentinels(cells: Cells, values: Array) -> None:
    """One lies far outside the other values, and is usual or the only negative.

    It must be repeated, unless it is both usual and negative.
    """
    rest, suspects = values[~np.isnan(values)], []
    while len(rest) and (found := _outermost_suspect(rest)) is not None:
        suspects.append(found)
        rest = rest[rest != found]
    # Each is judged against the plain values, so that -9999 does not hide -999.
    while suspects and not _is_far(suspects[-1], rest):
        rest = np.append(rest, suspects.pop())
    far = [each for each in suspects if _is_far(each, rest)]
    if far and cells.name not in cells.table.doubted:
        cells.table.doubted.add(cells.name)
        spellings = ", ".join(f'"{_spelled(each)}"' for each in far)
        count = np.isin(values, far).sum()
        rows = "1 row holds" if count == 1 else f"{count:,} rows hold"
        warn(
            f"{cells.table.title}, column {cells.name!r}: {rows} {spellings}, far from the other "
            f"values ({rest.min():g} to {rest.max():g}); that counts as a value, so add it to "
            "data.missing if it stands for a gap"
        )


def _outermost_suspect(values: Array) -> float | None:
    low, high = float(values.min()), float(values.max())
    for end in (low, high):
        if (count := np.count_nonzero(values == end)) < 2 and not (end < 0 and _is_usual(end)):
            continue
        if _is_usual(end) or (end < 0 and end == low and np.count_nonzero(values < 0) == count):
            return end
    return None


def _is_usual(value: float) -> bool:
    return abs(value) >= 1e30 or float(np.float32(value)) in _USUAL


def _is_far(value: float, others: Array) -> bool:
    if len(others) == 0 or (low := others.min()) == (high := others.max()):
        return False
    distance = max(low - value, value - high)
    if _is_usual(value):
        is_only_negative = value < 0 <= low  # as -999 is among incomes, however wide they spread
        return bool(is_only_negative or distance > (high - low) * (1 if value < 0 else 2))
    return bool(distance > 3 * (high - low)) and len(np.unique(others)) >= _FEWEST_OTHERS


def _spelled(value: float) -> str:
    is_narrow = abs(value) < 1e38 and float(np.float32(value)) == value and value % 1 != 0
    return str(np.float32(value) if is_narrow else value).removesuffix(".0")
