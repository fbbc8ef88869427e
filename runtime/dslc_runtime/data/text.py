"""Text files, as runs of characters."""

import logging
import unicodedata
from pathlib import Path

import numpy as np

from dslc_runtime.data.messages import reading, warn
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

_WAY_OUT = "save it as UTF-8, or set data.encoding"

logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # the error below says more


def find_encoding(path: Path) -> str:
    """UTF-8, UTF-16 with a BOM, or Windows-1252."""
    from bs4.dammit import UnicodeDammit  # only files of text need it

    with reading(path):
        data = path.read_bytes()
    if not data:
        raise DslcError(f"{path} is empty")
    found = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
    encoding, text = found.original_encoding or "", found.unicode_markup or ""
    if found.contains_replacement_characters or not encoding.startswith(("utf", "cp1252")):
        raise DslcError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text; {_WAY_OUT}")
    if encoding == "cp1252":  # nearly any bytes fit it, so only the user can tell
        letters = "".join(x for x in dict.fromkeys(text) if not x.isascii())
        warn(
            f"{path} is read as Windows-1252, and holds {letters[:20]!r}; if it should not, "
            f"{_WAY_OUT}"
        )
    return encoding


def read_text(path: Path, encoding: str | None = None) -> str:
    encoding = encoding or find_encoding(path)
    try:
        with reading(path):
            text = path.read_text(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise DslcError(f"{path} is not {encoding} text ({error}); set data.encoding") from None
    if "\0" in text:
        raise DslcError(f"{path} is not {encoding} text; {_WAY_OUT}")
    return unicodedata.normalize("NFC", text)


def encode_text(text: str, alphabet: str, what: str) -> Array:
    """Each character's place in the alphabet, which is sorted."""
    points, known = (np.frombuffer(each.encode("utf-32-le"), "<u4") for each in (text, alphabet))
    places = np.searchsorted(known, points).clip(max=len(known) - 1)
    if (unknown := known[places] != points).any():
        position = int(unknown.argmax())
        line = text.count("\n", 0, position) + 1
        raise DslcError(
            f"{what}, line {line}: the training text has no {text[position]!r}; replace it"
        )
    return places.astype(np.int32)


def cut_into_runs(tokens: Array, length: int, what: str) -> Array:
    """Runs that lie end to end. A shorter piece at the end is left out."""
    if len(tokens) < length:
        raise DslcError(f"{what} is too short to give one run of {length} characters")
    return tokens[: len(tokens) // length * length].reshape(-1, length)
