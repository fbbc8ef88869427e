"""The error that users see, and the phrases that its messages share."""

import difflib
from collections.abc import Iterable
from itertools import islice

MOST_COMPARED = 500  # of the words that might have been meant; the latest are the likeliest


class DslcError(Exception):
    """A fault that the user can mend. Its message names the cause and the way out."""


def listed(names: Iterable[str], most: int = 12) -> str:
    quoted = [repr(name[:100]) for name in islice(names, most + 1)]
    return ", ".join(quoted[:most] + ["…"] * (len(quoted) > most))


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: its nearest known one, or else the choices."""
    choices = list(known)
    by_lower_case = {choice[:100].lower(): choice for choice in choices[-MOST_COMPARED:]}
    if nearest := difflib.get_close_matches(word[:100].lower(), by_lower_case, n=1):
        return f"; did you mean {by_lower_case[nearest[0]]!r}?"
    return f"; choose from {listed(choices, most=60)}" if choices else ""
