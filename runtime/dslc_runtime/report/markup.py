"""HTML in which all text is escaped, unless it was built here."""

import html
import math
from collections.abc import Iterable, Sequence


class Markup(str):
    """Text that is HTML already."""


def element(name: str, /, *children: str, **attributes: str | float) -> Markup:
    """In an attribute's name, `_` is written `-`, and a last one is dropped, as in `class_`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(_attribute(value))}"'
        for key, value in attributes.items()
    )
    if name in ("img", "meta"):
        return Markup(f"<{name}{written}>")
    content = "".join(each if isinstance(each, Markup) else html.escape(each) for each in children)
    return Markup(f"<{name}{written}>{content}</{name}>")


def _attribute(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:.5g}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], name: str) -> Markup:
    """Each row's first cell is its heading."""
    head = element("tr", *(element("th", cell, scope="col") for cell in header))
    body = [
        element("tr", element("th", first, scope="row"), *(element("td", cell) for cell in rest))
        for first, *rest in rows
    ]
    content = element("table", element("thead", head), element("tbody", *body), id=name)
    return element("div", content, class_="scrolls")


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "–"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
