"""Python names for things that users named with any text."""

import builtins
import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

LONGEST = 48


class Identifiers:
    """Hands out distinct names. A letter followed by digits is left for kernels' own variables."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = {*reserved, *keyword.kwlist, *dir(builtins)}
        self._repeats: Counter[str] = Counter()

    def fresh(self, text: str, fallback: str) -> str:
        ascii_text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
        words = re.findall(r"[A-Za-z0-9]+", ascii_text)[-LONGEST:]
        while len(words) > 1 and len("_".join(words)) > LONGEST:
            del words[0]
        stem = "_".join(words)[:LONGEST] or fallback
        if stem[0].isdigit():
            stem = f"{fallback}_{stem}"
        name = stem
        while name in self._taken or re.fullmatch(r"[iktv]\d+", name):
            self._repeats[stem] += 1
            name = f"{stem}_{self._repeats[stem] + 1}"
        self._taken.add(name)
        return name
