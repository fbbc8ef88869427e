"""Text files, as runs of characters."""

import math
import unicodedata
from pathlib import Path

import numpy as np

from dslc_runtime.data.messages import reading, warn
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the later, the more files happen to fit
_MOST_CHAOS = 0.2  # the library's own bound. Other scripts are over it when read as Windows-1252
_SAMPLE_BYTES = 1 << 18


def find_encoding(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252, judged by the first part of the file that is not ASCII."""
    with reading(path), path.open("rb") as file:
        blocks = iter(lambda: file.read(_SAMPLE_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii()), None)
        if sample is None:
            return "utf-8"
        while len(sample) % 2 or sample[-1] >= 0x80:  # end between two characters
            if not (byte := file.read(1)):
                break
            sample += byte
    from charset_normalizer import from_bytes

    # Its scores favour prose, and would refuse or misread cells such as "½" and "µm".
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=math.inf)
    best = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    way_out = "save it as UTF-8, or set data.encoding"
    if best is None or (best.encoding == "cp1252" and best.chaos > _MOST_CHAOS):
        raise DslcError(f"{path} does not look like UTF-8, UTF-16 or Windows-1252; {way_out}")
    if best.encoding == "cp1252":
        letters = "".join(dict.fromkeys(each for each in str(best) if not each.isascii()))[:20]
        warn(f"{path} is read as Windows-1252, and holds {letters!r}; if it should not, {way_out}")
    return best.encoding


def read_text(path: Path, encoding: str | None = None) -> str:
    encoding = encoding or find_encoding(path)
    try:
        with reading(path):
            text = path.read_text(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise DslcError(f"{path} is not {encoding} text ({error}); set data.encoding") from None
    if "\0" in text:
        raise DslcError(f"{path} is not {encoding} text; save it as UTF-8, or set data.encoding")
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
