"""Texts as bags of hashed word and character n-grams, weighted by TF-IDF.

An emitted C project has the same steps in `ngrams.c`, and must give the same bags.
"""

import base64
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np

from dslc_runtime.data.storage import allocate
from dslc_runtime.engine import Array

LONGEST_WORD = 24  # letters beyond these do not tell words apart
OF_CHARACTERS = 1 << 31  # the bit of a hash that sets the two kinds of n-gram apart

_FNV_START, _FNV_PRIME = np.uint32(2166136261), np.uint32(16777619)
_SPACE = ord(" ")
_APOSTROPHES = "'‘’ʼ"
_QUOTES = "“”„«»"
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA")
_CHUNK_LETTERS = 1 << 18
_MOST_MEASURED = 1 << 24  # letters; a sample shows the commonest n-grams of more
_WHOLE_SHARE = 0.99  # of the training texts, whose bags must fit


@dataclass(frozen=True)
class NGrams:
    """A column's options, and what its training texts held."""

    words: int = 2  # the most in an n-gram
    characters: Sequence[int] = (2, 5)  # the fewest and the most, or nothing
    max_features: int = 1 << 17
    max_length: int = 2048

    length: int = 0  # of a bag, with its padding
    letters: str = ""  # any other counts as a space
    texts: int = 0
    packed_hashes: str = ""  # in rising order. An n-gram's index is its place there, from 1
    packed_counts: str = ""  # of the texts that hold each

    @property
    def hashes(self) -> Array:
        return _unpacked(self.packed_hashes)

    @property
    def counts(self) -> Array:
        return _unpacked(self.packed_counts)

    def fitted_to(self, texts: Sequence[str], repeats: Array) -> "NGrams":
        """Keep the n-grams that most texts hold. Each text stands for `repeats` rows."""
        every = sum(map(len, texts)) // _MOST_MEASURED + 1
        if every > 1:
            chosen = np.random.RandomState(0).permutation(len(texts))[::every]
            texts, repeats = [texts[place] for place in chosen], repeats[chosen]
        letters = {each for letter in set("".join(texts)) for each in folded_letter(letter)}
        fitted = replace(self, letters="".join(sorted(letters - {" "})), texts=int(repeats.sum()))
        found = [(rows + first, hashes) for first, rows, hashes, _ in fitted._counted(texts)]
        rows, hashes = map(np.concatenate, zip(*found, strict=True))
        distinct, places = np.unique(hashes, return_inverse=True)
        counts = np.bincount(places, repeats[rows])
        is_kept = np.zeros(len(distinct), bool)
        is_kept[np.argsort(-counts, kind="stable")[: self.max_features]] = True
        lengths = np.bincount(rows[is_kept[places]], minlength=len(texts))
        usual = int(np.quantile(lengths, _WHOLE_SHARE, method="higher"))
        return replace(
            fitted,
            length=min(self.max_length, (usual // 8 + 1) * 8),
            packed_hashes=_packed(distinct[is_kept]),
            packed_counts=_packed(counts[is_kept]),
        )

    def bags(self, texts: Sequence[str]) -> tuple[Array, Array]:
        """Indices and weights, `[texts, length]`: the heaviest first, and then zeros."""
        indices = allocate((len(texts), self.length), np.int32)
        weights = allocate(indices.shape, np.float32)
        indices[:] = weights[:] = 0
        known = self.hashes
        for first, rows, hashes, times in self._counted(texts):
            places = np.searchsorted(known, hashes).clip(max=len(known) - 1)
            rows, places, times = (x[known[places] == hashes] for x in (rows, places, times))
            rarity = 1 + np.log((1 + self.texts) / (1.0 + self.counts[places]))
            values = (1 + np.log(times)) * rarity
            # A text's words have a norm of 1, and so have its characters.
            groups = 2 * rows + (known[places] >= OF_CHARACTERS)
            values = (values / np.sqrt(np.bincount(groups, values**2))[groups]).astype(np.float32)
            # Positive floats sort as their bits do.
            order = np.argsort((rows << 32) - values.view(np.int32), kind="stable")
            slots = np.arange(len(rows)) - np.searchsorted(rows, rows)
            rows, order, slots = (x[slots < self.length] for x in (rows, order, slots))
            indices[first + rows, slots] = places[order] + 1
            weights[first + rows, slots] = values[order]
        return indices, weights

    def spelling_of(self, letter: str) -> str:
        return "".join(x if x in self.letters else " " for x in folded_letter(letter))

    def _counted(self, texts: Sequence[str]) -> Iterator[tuple[int, Array, Array, Array]]:
        """A chunk at a time: its first text, and then each text's distinct hashes and counts."""
        spellings = {ord(letter): self.spelling_of(letter) for letter in set("".join(texts))}
        chunks = np.cumsum([len(text) for text in texts]) // _CHUNK_LETTERS
        firsts = np.flatnonzero(np.diff(chunks, prepend=-1)).tolist()
        for first, end in zip(firsts, [*firsts[1:], len(texts)], strict=True):
            spaced = [f" {text.translate(spellings)} " for text in texts[first:end]]
            points = np.frombuffer("".join(spaced).encode("utf-32-le"), "<u4")
            rows = np.repeat(np.arange(end - first), [len(text) for text in spaced])
            found = (
                *_word_ngrams(points, rows, self.words),
                *_character_ngrams(points, rows, self.characters),
            )
            keys = np.concatenate([rows << 32 | hashes for rows, hashes in found])
            keys, times = np.unique(keys, return_counts=True)
            yield first, keys >> 32, keys.astype(np.uint32), times


@cache
def folded_letter(letter: str) -> str:
    """In lower case, with no accent. A sign, or a letter of Chinese or Japanese, is a word."""

    def bare(text: str) -> str:
        parts = unicodedata.normalize("NFKD", text)
        return "".join(each for each in parts if not unicodedata.combining(each))

    def spaced(each: str) -> str:
        category = unicodedata.category(each)
        if each in _APOSTROPHES or category == "Cf":
            return ""
        if each in _QUOTES or category == "Pd":  # as a word processor may have changed them
            return ' " ' if each in _QUOTES else " - "
        if category[0] in "CZ":
            return " "
        is_a_word = category[0] in "PS" or unicodedata.name(each, "").startswith(_UNSPACED_SCRIPTS)
        return f" {each} " if is_a_word else each

    return "".join(map(spaced, bare(bare(letter).casefold())))


def _word_ngrams(points: Array, rows: Array, most: int) -> Iterator[tuple[Array, Array]]:
    starts, ends = (np.flatnonzero(np.diff(points == _SPACE)) + 1).reshape(-1, 2).T
    words, unfinished = np.full(len(starts), _FNV_START), np.arange(len(starts))
    for place in range(LONGEST_WORD):
        unfinished = unfinished[starts[unfinished] + place < ends[unfinished]]
        words[unfinished] = (words[unfinished] ^ points[starts[unfinished] + place]) * _FNV_PRIME
    rows = rows[starts]
    for size, hashes in _runs(words, most):
        is_in_one_text = rows[: len(hashes)] == rows[size - 1 :]
        yield rows[size - 1 :][is_in_one_text], hashes[is_in_one_text] >> 1


def _character_ngrams(
    points: Array, rows: Array, sizes: Sequence[int]
) -> Iterator[tuple[Array, Array]]:
    """Each lies within one word and the spaces on either side of it."""
    spaces = np.concatenate([[0], np.cumsum(points == _SPACE)])  # before each place
    for size, hashes in _runs(points, max(sizes, default=0)):
        if size >= sizes[0]:
            count = len(hashes)
            is_kept = spaces[size:] - spaces[:count] < size
            if size > 2:
                is_kept &= spaces[size - 1 : -1] == spaces[1 : count + 1]
            yield rows[:count][is_kept], hashes[is_kept] >> 1 | np.uint32(OF_CHARACTERS)


def _runs(values: Array, most: int) -> Iterator[tuple[int, Array]]:
    """For each size, the FNV-1a hash of every run of so many values."""
    hashes = np.full(len(values), _FNV_START)
    for size in range(1, most + 1):
        last = values[size - 1 :]
        hashes = (hashes[: len(last)] ^ last) * _FNV_PRIME
        yield size, hashes


def _packed(values: Array) -> str:
    """As a list in JSON, a vocabulary would take a line for each number."""
    return base64.b64encode(zlib.compress(values.astype("<u4").tobytes())).decode()


@lru_cache(maxsize=32)
def _unpacked(text: str) -> Array:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<u4")
