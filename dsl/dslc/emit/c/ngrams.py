"""What `ngrams.c` needs to know of a text column."""

import sys
import unicodedata

from dslc.emit.c import syntax
from dslc.emit.c.calls import counted
from dslc.emit.c.syntax import Code
from dslc_runtime.data.tables.ngrams import NGrams


def print_ngrams(ngrams: NGrams, name: str) -> list[str]:
    """Its definitions. C has no tables of Unicode, so each letter's spelling is given."""
    assigned = (
        letter
        for letter in map(chr, range(sys.maxunicode + 1))
        if unicodedata.category(letter) not in ("Cn", "Co", "Cs")
    )
    spellings = ((ord(letter), ngrams.spelling_of(letter)) for letter in assigned)
    letters = [(code, spelling) for code, spelling in spellings if not spelling.isspace()]
    fewest, most = ngrams.characters or (0, 0)
    fields = {
        "most_words": ngrams.words,
        "fewest_characters": fewest,
        "most_characters": most,
        **counted("Letter", "letters", "letter_count", letters),
        "hashes": Code(f"{name}_hashes"),
        "counts": Code(f"{name}_counts"),
        "count": len(ngrams.hashes),
        "texts": ngrams.texts,
    }
    return [
        syntax.initializer(ngrams.hashes, f"static const uint32_t {name}_hashes[] = ") + ";",
        syntax.initializer(ngrams.counts, f"static const uint32_t {name}_counts[] = ") + ";",
        syntax.initializer(fields, f"static const NGrams {name} = ") + ";",
    ]
