"""Identifiers for things that users named with any text."""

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

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def spelling(self, text: str) -> str:
        return text

    def is_free(self, name: str) -> bool:
        return name not in self._taken and not re.fullmatch(r"[iktv]\d+", name)

    def fresh(self, text: str, fallback: str) -> str:
        ascii_text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
        words = re.findall(r"[A-Za-z0-9]+", self.spelling(ascii_text))[-LONGEST:]
        while len(words) > 1 and len("_".join(words)) > LONGEST:
            del words[0]
        stem = "_".join(words)[:LONGEST] or fallback
        if stem[0].isdigit():
            stem = f"{fallback}_{stem}"
        name = stem
        while not self.is_free(name):
            self._repeats[stem] += 1
            name = f"{stem}_{self._repeats[stem] + 1}"
        self._taken.add(name)
        return name
