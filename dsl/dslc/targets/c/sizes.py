"""Sizes and indices as C expressions, of `ptrdiff_t` variables."""

from dslc.sizes import Size, Symbolic
from dslc.sizes import polynomials as poly
from dslc.targets.cpu.indices import Index, format_index


def c_size(size: Size) -> str:
    return poly.source(size.terms, _quotient) if isinstance(size, Symbolic) else str(size)


def c_index(index: Index) -> str:
    return format_index(index, c_size, division="/")


def _quotient(quotient: poly.Quotient, dividend: str, divisor: str) -> str:
    """C rounds towards zero, and a size rounds down."""
    if poly.is_nonnegative(quotient.dividend) and poly.is_constant(quotient.divisor):
        return f"{dividend} / {divisor}"
    return f"floor_div({dividend}, {divisor})"
