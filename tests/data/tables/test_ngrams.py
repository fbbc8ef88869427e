import unicodedata

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from dslc_runtime.data.tables import ngrams
from dslc_runtime.data.tables.ngrams import NGrams


def made_up(count, seed):
    random = np.random.default_rng(seed)
    words = ["".join(random.choice(list("abcde"), random.integers(4, 8))) for _ in range(30)]
    return [" ".join(random.choice(words, random.integers(0, 9))) for _ in range(count)]


def fitted(texts, **options):
    return NGrams(**options).fitted_to(texts, np.ones(len(texts)))


def matrix(model, texts):
    indices, weights = model.bags(texts)
    dense = np.zeros((len(texts), len(model.hashes) + 1))
    np.put_along_axis(dense, indices, weights, 1)
    return dense


@pytest.mark.parametrize("chunk", [40, 1 << 18])
def test_texts_are_as_alike_as_scikit_learn_finds_them(chunk, monkeypatch):
    monkeypatch.setattr(ngrams, "_CHUNK_LETTERS", chunk)
    train, new = made_up(37, 0), made_up(5, 0) + made_up(6, 1)
    model, expected = fitted(train, words=3), 0
    for options in ({"ngram_range": (1, 3)}, {"analyzer": "char_wb", "ngram_range": (2, 5)}):
        theirs = TfidfVectorizer(sublinear_tf=True, **options).fit(train)
        expected += (theirs.transform(new) @ theirs.transform(train).T).toarray()
    np.testing.assert_allclose(matrix(model, new) @ matrix(model, train).T, expected, atol=1e-6)


def test_case_accents_width_and_spacing_do_not_count():
    text = "Don’t  STRAßE ｃafé,\n“Việt”—"
    spellings = [text, unicodedata.normalize("NFD", text), 'dont strasse cafe , "viet" -']
    first, *others = matrix(fitted([text, "other"]), spellings)
    assert first.any() and all((each == first).all() for each in others)


def test_the_commonest_are_known_and_the_heaviest_are_kept():
    texts = ["a b c", "a b", "a d"]
    assert sorted(fitted(texts, words=1, characters=[], max_features=2).counts) == [2, 3]
    short = fitted(texts, words=1, characters=[], max_length=2)
    assert short.counts[short.bags(["a b c"])[0] - 1].tolist() == [[1, 2]]


def test_a_text_stands_for_its_rows():
    repeated = NGrams().fitted_to(["one two", "two"], np.array([1, 3]))
    assert repeated == fitted(["one two", "two", "two", "two"])
