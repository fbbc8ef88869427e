"""Users' text in C: as identifiers, and in comments."""

import re
from collections.abc import Iterable

from dslc.targets.c.types import TYPE_PATTERN
from dslc.targets.identifiers import Identifiers
from dslc.targets.source import printable

# With those of C++, which may include a header.
_KEYWORDS = """
    alignas alignof asm auto bool break case char const constexpr continue default do double else
    enum extern false float for goto if inline int long nullptr register restrict return short
    signed sizeof static static_assert struct switch thread_local true typedef typeof typeof_unqual
    union unsigned void volatile while
    and_eq bitand bitor catch co_await co_return co_yield compl concept const_cast consteval
    constinit decltype delete dynamic_cast explicit export friend mutable namespace new noexcept
    not_eq operator or_eq private protected public reinterpret_cast requires static_cast template
    this throw typeid typename using virtual xor xor_eq
"""
_MACROS = """
    errno math_errhandling stdin stdout stderr complex imaginary noreturn
    linux unix i386 mips sparc sun vector pixel near far small interface
"""
_IN_THE_HEADER = "min max floor_div share_start share_stop span prefetch memset convert bitcast"
_TAKEN = re.compile(rf"(.*_)?{TYPE_PATTERN}|.*_t|sched_priority")


class CNames(Identifiers):
    """In lower case, since capitals are left to macros."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        super().__init__([*reserved, *f"{_KEYWORDS} {_MACROS} {_IN_THE_HEADER}".split()])

    def spelling(self, text: str) -> str:
        return text.lower()

    def is_free(self, name: str) -> bool:
        return super().is_free(name) and not _TAKEN.fullmatch(name)


def c_comment(text: str) -> str:
    """Spaces break up whatever would end the comment, begin another, or make a trigraph."""
    safe = re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", printable(text))
    return f"/* {safe} */"
