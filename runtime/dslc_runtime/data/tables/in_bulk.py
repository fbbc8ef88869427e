"""Plain lines and short decimals, read many at a time, with no Python object for each cell.

A column is its cells' bytes, with a zero byte between them. Each function gives None for text that
needs more care.
"""

from itertools import pairwise

import numpy as np

from dslc_runtime.data.tables.records import BLANK
from dslc_runtime.engine import Array

_EXACT_DIGITS = 15
_POWERS_OF_TEN = 10 ** np.arange(_EXACT_DIGITS)


def plain_columns(lines: list[str], delimiter: str, width: int) -> list[bytes] | None:
    """If each line is one full row that holds no quote and no padding."""
    text, blank = "".join(lines).removesuffix("\n") + "\n", BLANK + delimiter
    if delimiter == " " or any(each in text for each in ('"', "\0", f"{delimiter} ")):
        return None
    if any(line[0] in blank or line.count(delimiter) != width - 1 for line in lines):
        return None
    by_row = np.frombuffer(text.replace(delimiter, "\0").replace("\n", "\0").encode(), np.uint8)
    ends = np.flatnonzero(by_row == 0) + 1
    ends, lengths = (x.reshape(-1, width).T.ravel() for x in (ends, np.diff(ends, prepend=0)))
    new_ends = lengths.cumsum()
    by_column = by_row[np.repeat(ends - new_ends, lengths) + np.arange(len(by_row))]
    bounds = pairwise([0, *new_ends[len(lines) - 1 :: len(lines)]])
    return [by_column[start : stop - 1].tobytes() for start, stop in bounds]


def short_decimals(column: bytes, mark: str) -> Array | None:
    """Cells such as -12.50, as whole numbers over powers of ten.

    Both are exact in a float, so the quotient is what `float` gives.
    """
    if column.translate(None, f"0123456789-{mark}\0".encode()):
        return None
    text = np.frombuffer(column + b"\0", np.uint8)
    ends, marks, signs = (np.flatnonzero(text == ord(each)) for each in ("\0", mark, "-"))
    marked = ends.searchsorted(marks)
    if (
        np.diff(ends, prepend=-1).max() > _EXACT_DIGITS + 1
        or (text[ends - 1] < ord("0")).any()  # each cell ends in a digit
        or text[signs - 1].any()  # a sign comes first
        or not np.diff(marked).all()
    ):
        return None
    digits = column.translate(bytes.maketrans(b"\0", b" "), f"-{mark}".encode())
    values = np.fromstring(digits, np.int64, sep=" ").astype(np.float64)
    values[marked] /= _POWERS_OF_TEN[ends[marked] - marks - 1]
    values[ends.searchsorted(signs)] *= -1  # as floats, since no integer is -0
    return values
